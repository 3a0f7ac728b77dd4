"""A whole training run with the plain baseline, evaluated and saved as nanoGPT does it."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ablatory.bench.baseline import plain_trainer
from ablatory.config.schema import RunConfig
from ablatory.optim.schedule import learning_rate
from ablatory.training.feed import to_device

EVAL_EVERY = 250
EVAL_BATCHES = {"cpu": 20, "cuda": 200}


def main(config: RunConfig, data: Path, out: Path) -> None:
    torch.manual_seed(config.seed)
    trainer = plain_trainer("plain", config)
    device, length = torch.device(config.system.device), config.model.context + 1
    splits = {name: np.memmap(data / f"{name}.bin", np.uint16, "r") for name in ("train", "val")}

    def batch(split: str) -> Tensor:
        tokens = splits[split]
        starts = torch.randint(len(tokens) - length, (config.train.batch, 1)).numpy()
        return to_device(tokens[starts + np.arange(length)].astype(np.int64), device)

    @torch.no_grad()
    def estimate(split: str) -> float:
        batches = EVAL_BATCHES.get(device.type, 20)
        return sum(float(trainer.loss_of(batch(split))) for _ in range(batches)) / batches

    best, best_seconds, start = float("inf"), 0.0, time.perf_counter()
    for step in range(config.steps):
        trainer.step(batch("train"), learning_rate(config, step))
        if (step + 1) % EVAL_EVERY == 0 or step + 1 == config.steps:
            trainer.model.eval()
            _, loss = estimate("train"), estimate("val")
            trainer.model.train()
            if loss < best:
                best, best_seconds = loss, time.perf_counter() - start
                torch.save(trainer.model.state_dict(), out)
    seconds = time.perf_counter() - start
    print(json.dumps({"best_val_loss": best, "best_seconds": best_seconds, "seconds": seconds}))


if __name__ == "__main__":
    main(RunConfig.model_validate_json(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]))
