"""The loop of train_classifier.py on several processes. The loader finds its rank by itself.

torchrun --nproc-per-node 2 examples/train_ddp.py shards
"""

import os

import torch
import torch.distributed as dist
from train_classifier import arguments, classifier_for, evaluate, fit, train_and_held_out

if __name__ == "__main__":
    args = arguments(__doc__)
    device = "cpu"
    if torch.cuda.is_available():
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(device)
    dist.init_process_group("gloo" if device == "cpu" else "nccl")
    torch.manual_seed(0)
    train, held_out = train_and_held_out(args.shards, args.batch_size)
    model = torch.nn.parallel.DistributedDataParallel(classifier_for(train).to(device))
    fit(model, train, args.epochs, device)
    result = evaluate(model, held_out, device)
    if held_out.rank == 0:
        print(f"{held_out.split}: {result}")
    dist.destroy_process_group()
