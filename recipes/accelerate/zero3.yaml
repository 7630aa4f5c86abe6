# DeepSpeed ZeRO-3: the model is sharded as it loads, so no GPU ever holds all of it.
# Command: accelerate launch --config_file recipes/accelerate/zero3.yaml --num_processes GPUS train.py --config RECIPE
# Precision, accumulation, clipping and activation checkpointing come from the recipe.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 8
deepspeed_config:
  deepspeed_multinode_launcher: standard
  zero_stage: 3
  zero3_init_flag: true
