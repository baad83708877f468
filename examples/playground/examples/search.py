"""Search by meaning, with the MiniLM sentence encoder.

The first run downloads 91 MB from the Hugging Face Hub, which the browser keeps.
"""

import playground
from networks import bert

LINES = [
    "Knead the dough, and let it rise overnight.",
    "The central bank left interest rates unchanged.",
    "A cat sleeps for most of the day.",
    "Graphics cards multiply matrices very quickly.",
    "The night train to Vienna leaves at nine.",
]

name = "sentence-transformers/all-MiniLM-L6-v2"
config, weights, tokenizer = await playground.download_model(name)
model = bert.load(config, weights)
vectors = bert.embed(model, [tokenizer.encode(line) for line in LINES])

async for query in playground.Text("Search for", sample="How do I bake bread?"):
    scores = await (vectors @ bert.embed(model, [tokenizer.encode(query)])[0]).read()
    print(f"\n{query}")
    for score, line in sorted(zip(scores, LINES, strict=True), reverse=True):
        print(f"{score:5.2f}  {line}")
