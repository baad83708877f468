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
    prompt = generation.chat(question, tokenizer.encode)
    stream = generation.Stream(tokenizer.decode)
    for token in islice(generate(prompt, TEMPERATURE), MOST_TOKENS):
        if (number := (await token.read()).item()) == config["eos_token_id"]:
            break
        print(stream.add(number), end="", flush=True)
    print("\n")
