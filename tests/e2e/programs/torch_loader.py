"""An epoch under emit_itt, with batches from two forked workers."""

import torch
from torch.utils.data import DataLoader, Dataset


class Noise(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        with torch.profiler.itt.range("sample"):
            return torch.rand(16)


model = torch.nn.Linear(16, 4)
loader = DataLoader(Noise(), 2, num_workers=2, multiprocessing_context="fork")
with torch.autograd.profiler.emit_itt(), torch.profiler.itt.range("epoch"):
    for batch in loader:
        with torch.profiler.itt.range("step"):
            model(batch)
