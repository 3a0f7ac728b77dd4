"""muP: initial values and rates under which a rate that suits one width suits all.

With m the width over `base_width`, the usual recipe divides the logits by m. Under Adam it is the
same to divide the initial values and the rate of whatever they are proportional to. That is done
here, so that the model's arithmetic, and its fused loss, stay as they are.
"""

from torch import Tensor, nn

from ablatory.errors import InputError
from ablatory.model.gpt import GPT
from ablatory.model.interface import Model
from ablatory.model.roles import Role


def logit_factors(model: Model, roles: dict[Tensor, Role]) -> list[Tensor]:
    """The output layer or, where that is also the embedding, the last norm's gain and bias."""
    tables = [each.weight for each in model.modules() if isinstance(each, nn.Embedding)]
    if not any(roles.get(table) == "output" for table in tables):
        return [parameter for parameter, role in roles.items() if role == "output"]
    if gains := [
        p for m in model.modules() if isinstance(m, GPT) for p in m.final_norm.parameters()
    ]:
        return [*gains]
    raise InputError(
        "model.scaling=mup cannot scale this model's logits, since its output layer is its "
        "embedding and no gain is known to come before it. Untie the two."
    )


def rate_scales(model: Model, roles: dict[Tensor, Role]) -> dict[Tensor, float]:
    """The parameters whose rate under Adam is not the usual one. Muon's needs no change."""
    if model.config.scaling != "mup":
        return {}
    matrices = [parameter for parameter, role in roles.items() if role in ("hidden", "router")]
    return dict.fromkeys([*matrices, *logit_factors(model, roles)], 1 / model.config.widening)
