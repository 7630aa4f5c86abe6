# PyTorch FSDP2: the model is sharded layer by layer. It needs no DeepSpeed.
# Command: accelerate launch --config_file recipes/accelerate/fsdp2.yaml --num_processes GPUS train.py --config RECIPE
# Precision, accumulation, clipping and activation checkpointing come from the recipe.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_machines: 1
num_processes: 8
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_cpu_ram_efficient_loading: true
  fsdp_state_dict_type: FULL_STATE_DICT
