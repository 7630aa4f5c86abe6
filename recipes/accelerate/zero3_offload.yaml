# DeepSpeed ZeRO-3 with the shards and the optimizer in CPU memory: slow, for GPUs that cannot hold their shards.
# Command: accelerate launch --config_file recipes/accelerate/zero3_offload.yaml --num_processes GPUS train.py --config RECIPE
# Precision, accumulation, clipping and activation checkpointing come from the recipe.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 8
deepspeed_config:
  deepspeed_multinode_launcher: standard
  zero_stage: 3
  zero3_init_flag: true
  offload_param_device: cpu
  offload_optimizer_device: cpu
