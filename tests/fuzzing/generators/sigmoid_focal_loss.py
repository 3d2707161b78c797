import torch


def sigmoid_focal_loss(draw):
    shape = draw.shape()
    if shape and draw.random() < 0.5:
        labels = torch.randint(shape[-1] + 1, shape[:-1])
        targets = draw.scattered(draw.sprinkled(labels, [-1, shape[-1] + 1, 2**62, -(2**63)]))
    else:
        targets = draw.values(shape).sigmoid()
    settings = draw.choice([0.25, 1.0, -1.0]), draw.choice([2.0, 2.0, 0.0, 0.5, 3.0])
    return draw.values(shape), targets, *settings, draw.choice(["none", "sum", "mean"])


def sigmoid_focal_loss_backward(draw):
    inputs, targets, alpha, gamma, reduction = sigmoid_focal_loss(draw)
    grad = draw.values(inputs.shape if reduction == "none" else [])
    return grad, inputs, targets, alpha, gamma, draw.random() < 0.3
