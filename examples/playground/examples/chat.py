"""Ask SmolLM2, a language model of 135 million weights. It is often wrong.

The first run downloads 269 MB from the Hugging Face Hub, which the browser keeps.
"""

from itertools import islice

import playground
from networks import generation

TEMPERATURE = 0.3
MOST_TOKENS = 128

name = "HuggingFaceTB/SmolLM2-135M-Instruct"  # or "distilbert/distilgpt2"
config, weights, tokenizer = await playground.download_model(name)
generate = generation.Generator(generation.load(config, weights))

async for question in playground.Text("Question", sample="Why is the sky blue?"):
    print(f"> {question}")
    prompt, waiting = generation.chat(question, tokenizer.encode), []
    for token in islice(generate(prompt, TEMPERATURE), MOST_TOKENS):
        waiting += (await token.read()).tolist()
        if waiting[-1] == config["eos_token_id"]:
            break
        if not (text := tokenizer.decode(waiting)).endswith("\ufffd"):  # half a letter
            print(text, end="", flush=True)
            waiting = []
    print("\n")
