"""A program as it was written in 2022. It imports tqdm without declaring it, and a module that torch has removed."""

import torch
from torch._six import inf
from torchvision.models import resnet18
from tqdm import trange

device = "cuda" if torch.cuda.is_available() else "cpu"
model = resnet18(num_classes=2).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
images, labels = torch.rand(8, 3, 32, 32, device=device), torch.arange(8, device=device) % 2
best = inf
for _ in trange(5):
    loss = torch.nn.functional.cross_entropy(model(images), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    best = min(best, loss.item())
print(f"best loss on {device}: {best:.3f}")
