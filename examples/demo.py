"""Ranks some sentences by similarity to a query with all-MiniLM-L6-v2, and prints its speed.

Usage: python examples/demo.py [QUERY]
"""

import sys
import time

import atb

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
QUERY = "How can I make my program run faster?"
SENTENCES = [
    "The bakery on the corner sells out of rye bread before nine.",
    "Profile the code first, then optimise the loop where the time goes.",
    "Interval training will take a minute off your five-kilometre run.",
    "The night train to Vienna leaves from platform four.",
    "Caching results that are costly to compute speeds up most software.",
    "Tomatoes need six hours of sun and regular watering.",
    "The compiler reported a missing semicolon on line twelve.",
    "Humpback whales migrate thousands of kilometres each year.",
]


def main() -> None:
    query = " ".join(sys.argv[1:]) or QUERY
    context = atb.Context()
    encoder = atb.Encoder(MODEL, context=context)

    # This model normalises its embeddings, so a dot product is the cosine.
    similarities = encoder.embed(SENTENCES) @ encoder.embed([query])[0]
    print(f"Query: {query}\n")
    for index in similarities.argsort()[::-1]:
        print(f"  {similarities[index]:6.3f}  {SENTENCES[index]}")

    many = SENTENCES * 32
    tokens = sum(map(len, encoder.tokenize(many)))
    alone = min(seconds_to_embed(encoder, [query]) for _ in range(20))
    together = min(seconds_to_embed(encoder, many) for _ in range(2))
    print(f"\n{MODEL} in f32 ({context.isa}, threads: {context.threads}), tokenising included")
    print(f"  one query: {alone * 1e3:.1f} ms")
    print(f"  {len(many)} sentences: {len(many) / together:,.0f} a second", end=" ")
    print(f"({tokens / together:,.0f} tokens a second)")


def seconds_to_embed(encoder: atb.Encoder, texts: list[str]) -> float:
    started = time.perf_counter()
    encoder.embed(texts)
    return time.perf_counter() - started


if __name__ == "__main__":
    try:
        main()
    except atb.Error as error:
        sys.exit(f"error: {error}")
