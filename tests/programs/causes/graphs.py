"""Jobs that keep autograd graphs alive."""

import threading

import torch
from torch import nn

from launch import launch


def perceptron(*widths):
    layers = [layer for pair in zip(widths, widths[1:]) for layer in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*layers[:-1]).cuda()


def summed_penalty(fixed=False):
    model, probe = perceptron(256, 512, 1), perceptron(256, 1024, 1)
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    total = 0
    for _ in range(400):
        batch = torch.randn(1024, 256, device="cuda")
        model(batch).mean().backward()
        optimiser.step()
        penalty = probe(batch).mean()  # summed_penalty
        total += penalty.item() if fixed else penalty


def recurrent_state(fixed=False):
    cell, head = nn.RNNCell(64, 512).cuda(), nn.Linear(512, 1).cuda()
    hidden = torch.zeros(4096, 512, device="cuda")
    for _ in range(150):
        hidden = cell(torch.randn(4096, 64, device="cuda"), hidden.detach() if fixed else hidden)  # recurrent_state
        loss = head(hidden).square().mean()
        loss.backward(retain_graph=not fixed)


class Normaliser(nn.Module):
    def __init__(self, is_detaching):
        super().__init__()
        self.is_detaching = is_detaching
        self.register_buffer("spread", torch.ones(1024))

    def forward(self, features):
        centred = features - features.mean(0)  # running_statistic
        spread = centred.square().mean(0)
        self.spread = 0.99 * self.spread + 0.01 * (spread.detach() if self.is_detaching else spread)
        return features / self.spread.detach()


def running_statistic(fixed=False):
    model = nn.Sequential(nn.Linear(16, 1024), Normaliser(fixed), nn.Linear(1024, 1)).cuda()
    for _ in range(300):
        model(torch.randn(1024, 16, device="cuda")).sum().backward()


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        context.save_for_backward(value)
        return value.pow(3).sum()

    @staticmethod
    def backward(context, gradient):
        return gradient * 3 * context.saved_tensors[0].square()


def custom_function(fixed=False):
    weight = torch.randn(16, 1024, device="cuda", requires_grad=True)
    log = {"train": []}
    for step in range(300):
        loss = Cube.apply(torch.randn(1024, 16, device="cuda") @ weight)  # custom_function
        loss.backward(retain_graph=not fixed)
        log["train"].append((step, loss.detach() if fixed else loss))


def validation_in_training(fixed=False):
    model = perceptron(128, 1024, 1024, 1)
    for phase, steps in [("train", 30), ("validate", 200)]:
        running = 0
        for _ in range(steps):
            with torch.set_grad_enabled(phase == "train" or not fixed):
                loss = model(torch.randn(1024, 128, device="cuda")).mean()  # validation_in_training
            if phase == "train":
                loss.backward()
            running = running + loss


def validation_in_each_epoch(fixed=False):
    model, losses = perceptron(256, 1024, 1), []
    for _ in range(30):
        for _ in range(30):
            model(torch.randn(8, 256, device="cuda")).mean().backward()
        with torch.set_grad_enabled(not fixed):
            for batch in torch.randn(20, 512, 256, device="cuda"):
                losses.append(model(batch).mean())  # validation_in_each_epoch


class Filter(nn.Linear):
    def forward(self, x, state):
        hidden = torch.tanh(state + super().forward(x))  # state_beside_an_output
        return super().forward(hidden), hidden + x


def state_beside_an_output(fixed=False):
    model, x = Filter(512, 512).cuda(), torch.randn(2048, 512, device="cuda")
    carry = x
    for _ in range(400):
        with torch.set_grad_enabled(not fixed):
            output, carry = model(x, carry)
    return output


def three_large_steps(fixed=False):
    model, losses = perceptron(64, 8192, 1), []
    for _ in range(10):
        loss = model(torch.randn(7000, 64, device="cuda")).mean()  # three_large_steps
        loss.backward(retain_graph=not fixed)
        losses.append(loss)


class Energy(nn.Module):
    def forward(self, output):
        return output.sum()


def a_new_criterion_at_each_step(fixed=False):
    model, scores = perceptron(*[512] * 8), []
    with torch.set_grad_enabled(not fixed):
        for _ in range(400):
            criterion = Energy()
            output = model(torch.randn(256, 512, device="cuda"))  # a_new_criterion_at_each_step
            scores.append((criterion, criterion(output)))


def embeddings_in_a_thread(fixed=False):
    model, index = perceptron(256, 2048, 8).eval(), {}

    def work():
        with torch.inference_mode(fixed):
            for number in range(300):
                index[f"page {number}"] = model(torch.randn(512, 256, device="cuda"))  # embeddings_in_a_thread

    worker = threading.Thread(target=work)
    worker.start()
    worker.join()


def streaming_without_modules(fixed=False):
    weight = torch.randn(1024, 1024, device="cuda", requires_grad=True)
    state = torch.zeros(1024, 1024, device="cuda")
    with torch.set_grad_enabled(not fixed):
        for _ in range(400):
            state = torch.tanh(state @ weight)  # streaming_without_modules


def a_few_large_passes(fixed=False):
    model = perceptron(64, 4096, 4096, 1)
    with torch.set_grad_enabled(not fixed):
        scores = [model(batch.cuda()) for batch in torch.zeros(12, 4096, 64)]  # a_few_large_passes
    return scores


launch(globals())
