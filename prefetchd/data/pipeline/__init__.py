"""From a batch's indices to its bytes: pick the samples, run the ops, paint."""
