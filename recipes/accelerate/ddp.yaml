# DDP: a whole copy of the model on each GPU. The choice wherever one copy fits.
# Command: accelerate launch --config_file recipes/accelerate/ddp.yaml --num_processes GPUS train.py --config RECIPE
# Precision, accumulation, clipping and activation checkpointing come from the recipe.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 8
