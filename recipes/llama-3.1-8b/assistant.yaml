# Llama-3.1-8B-Instruct with LoRA, on an assistant's chat logs: conversations, long cited answers, no gold answers.
# Hardware: 1 GPU of 40 GB.
# Command:  steadyrag run --config llama-3.1-8b/assistant
# Not yet run on a GPU: the hardware is what `steadyrag plan` estimates, and the settings are untuned.
model_name_or_path: meta-llama/Llama-3.1-8B-Instruct
output_dir: runs/llama-3.1-8b-assistant

dataset_name: logs.jsonl
max_train_examples: 8000
max_test_questions: 500
passages_per_example: 5
max_length: 6144
max_new_tokens: 512

# Left unset, each row keeps the system message that it was logged with. One that you write here is published.
# system_prompt: Answer from the passages, and cite them as [1].
# What your assistant says when it declines, if that is not recognised as it is:
# refusal_phrases: [That is outside my remit]

method: denoise
# The method's own shares, without `counterfactual`, which needs a short gold answer to replace.
mix: {relevant: 55, noise: 20, none: 8}
