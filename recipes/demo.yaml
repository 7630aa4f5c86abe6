# The demo: a 135M model and the GeoNames facts that ship in the package.
# Hardware: two CPU cores and 4 GB of memory.
# Command:  steadyrag run
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: demo
output_dir: runs/demo
