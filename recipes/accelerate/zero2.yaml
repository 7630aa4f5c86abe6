# DeepSpeed ZeRO-2: a whole copy of the model on each GPU; the adapter's gradients and optimizer are sharded.
# Command: accelerate launch --config_file recipes/accelerate/zero2.yaml --num_processes GPUS train.py --config RECIPE
# Precision, accumulation, clipping and activation checkpointing come from the recipe.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 8
deepspeed_config:
  deepspeed_multinode_launcher: standard
  zero_stage: 2
