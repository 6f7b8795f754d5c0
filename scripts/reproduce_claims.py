"""What the two papers publish, as claims that a study can check."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Claim:
    variant: str
    rival: str = "baseline"
    # Whose published figure stands for the variant, if it has none of its own.
    published_as: str | None = None


@dataclass(frozen=True)
class Paper:
    title: str
    note: str
    losses: dict[str, float]
    by_domain_mean: bool
    claims: list[Claim]


DELTA_PERPLEXITIES = {"baseline": 38.71, "attnres": 37.39, "delta-block-published": 37.08, "delta": 36.83}
VALUE_LOSSES = {
    "baseline": 2.739,
    "denseformer": 2.722,
    "resformer": 2.712,
    "resformer-sparse": 2.687,
    "resformer-plus": 2.681,
    "svformer": 2.774,
}
PAPERS = [
    Paper(
        title="Delta Attention Residuals",
        note="Published: arXiv:2605.18855, one run each of a 220M Qwen3 on FineWeb-Edu, as the logarithm of its\n"
        "perplexities. Ours: the loss over all held-out tokens. `delta-block` follows the paper's equation, and is\n"
        "set beside the figure that the authors' code gave.",
        losses={name: math.log(perplexity) for name, perplexity in DELTA_PERPLEXITIES.items()},
        by_domain_mean=False,
        claims=[
            Claim("attnres"),
            Claim("delta"),
            Claim("delta-block-published"),
            Claim("delta-block", published_as="delta-block-published"),
            Claim("delta", "attnres"),
            Claim("delta-block-published", "attnres"),
        ],
    ),
    Paper(
        title="Value Residual Learning",
        note="Published: arXiv:2410.17897, one run each of an 82M Llama on SlimPajama. Both its loss and ours are the\n"
        "plain mean over the domains.",
        losses=VALUE_LOSSES,
        by_domain_mean=True,
        claims=[
            *(Claim(name) for name in VALUE_LOSSES if name != "baseline"),
            Claim("resformer", "denseformer"),
            Claim("resformer-sparse", "resformer"),
            Claim("resformer-plus", "resformer"),
        ],
    ),
]
