"""Every call that differs between machines: libc, /proc, cgroups and memory readings."""
