"""What users do with a kernel: check, time, tune, draw and export it."""
