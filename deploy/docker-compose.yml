# The daemon beside a trainer. docs/deploy.md explains it.
#   DATA=/path/to/coco docker compose -f deploy/docker-compose.yml run --rm trainer
#   DATA=/path/to/coco docker compose -f deploy/docker-compose.yml run --rm trainer-gpu
# Or an unchanged script, whose Dataset runs in the daemon's container:
#   export DATA=/path/to/data CODE=/path/to/project DAEMON_TARGET=trainer
#   docker compose -f deploy/docker-compose.yml run --rm --build script-gpu
name: prefetchd

# Both sides need the data at the same path.
x-data: &data
  type: bind
  source: ${DATA:-./data}
  target: /data
  read_only: true
  bind:
    create_host_path: false

# And your code.
x-code: &code
  type: bind
  source: ${CODE:-.}
  target: /workspace
  bind:
    create_host_path: false

x-gpus: &gpus
  profiles: [gpu]
  # For NCCL between GPUs, which Docker's 64 MB and its limit on locked memory are too small for.
  shm_size: 1g
  ulimits:
    memlock: -1
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: all
            capabilities: [gpu]

x-trainer: &trainer
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    target: trainer
  # Put your own image and command here.
  command: ["prefetchd", "demo", "/data", "--steps", "${STEPS:-400}", "--no-compare"]
  # The daemon's user, or root.
  user: ${RUN_AS:-10001:10001}
  environment:
    PREFETCHD_SOCKET: /run/prefetchd/socket
  volumes:
    - socket:/run/prefetchd
    - *data
    - *code
  depends_on:
    prefetchd:
      condition: service_healthy

services:
  prefetchd:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      # Your own Dataset runs here, and needs the trainer's image: DAEMON_TARGET=trainer.
      target: ${DAEMON_TARGET:-daemon}
    command: ["prefetchd"]
    user: ${RUN_AS:-10001:10001}
    environment:
      PREFETCHD_SOCKET: /run/prefetchd/socket
      PREFETCHD_MEMORY: 4G
      PREFETCHD_LOG_FORMAT: json
      XDG_CACHE_HOME: /var/cache/prefetchd
    # The budget, and room for code and the page cache. Change the two together.
    mem_limit: 5g
    memswap_limit: 5g
    volumes:
      - socket:/run/prefetchd
      - indexes:/var/cache/prefetchd
      - *data
      - *code
    healthcheck:
      test: ["CMD", "prefetchd", "status"]
      interval: 10s
      timeout: 10s
      start_period: 30s
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  trainer: *trainer

  trainer-gpu:
    <<: [*gpus, *trainer]

  script: &script
    <<: *trainer
    profiles: [script]
    working_dir: /workspace
    # Without --strict, a loader that the daemon cannot serve would keep torch's own workers.
    command: ["prefetchd", "run", "--strict", "--", "python", "${SCRIPT:-train.py}"]

  script-gpu:
    <<: [*gpus, *script]

volumes:
  socket:
  indexes:
