"""Teachers, unlike teams and merges in plain PyTorch. One process simulates every team, on rows in file order."""

import argparse
import copy
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

import h5py
import torch
import torch.nn.functional as F
import torch_models
import torch_train
from torch import Tensor, nn
from torch_train import NO_TARGET, with_targets


def options_of_teams(arguments: str) -> list[argparse.Namespace]:
    parser = argparse.ArgumentParser(parents=[torch_train.make_parser()], conflict_handler="resolve")
    add, parse = parser.add_argument, parser.parse_args
    for name in ["--data", "--team", "--teacher"]:
        add(name, action="append", default=[])
    add("--unlabelled-data")
    add("--sync")
    add("--sync-every", type=int)
    add("--sync-delay", type=int, default=0)
    add("--outer-lr", type=float)
    add("--outer-momentum", type=float)
    run = parse(shlex.split(arguments))
    count = run.teams or max(len(run.data), 1 if run.distill == "none" and not run.sync else 2)
    own = [[f"--{text[2:]}" for text in run.team if text.startswith(f"{team}:")] for team in range(count)]
    return [parse([*shlex.split(arguments), *words]) for words in own]


def load(path: str, o: argparse.Namespace) -> tuple[Tensor, Tensor]:
    if torch_models.takes_text(o):
        return torch_train.load_text(path, o)
    with h5py.File(path) as file:
        return torch.from_numpy(file["x"][:]), torch.from_numpy(file["y"][:])


class Normalised(nn.Module):
    """A model that takes the data as it is stored. So a teacher keeps its own normalisation."""

    def __init__(self, team: int, x: Tensor, o: argparse.Namespace) -> None:
        super().__init__()
        self.o = o
        self.moments = torch.std_mean(x, [0, 2], correction=0, keepdim=True) if o.normalize == "standard" else None
        self.model = torch_train.make_model(team, self.prepare(x), 3, o)

    def prepare(self, x: Tensor) -> Tensor:
        x = (x - self.moments[1]) / self.moments[0] if self.moments else x
        return x.flatten(1) if self.o.model == "mlp" else x

    def forward(self, x: Tensor) -> Tensor:
        return self.model(self.prepare(x))


def frozen(model: nn.Module) -> nn.Module:
    return copy.deepcopy(model).requires_grad_(False).eval()


def distillation_loss(z: Tensor, ensembles: list[list[Tensor]], o: argparse.Namespace) -> Tensor:
    """Each teacher and each peer has one share of q, which an ensemble divides."""
    q = sum(F.softmax(torch.stack(members).detach() / o.temperature, -1).mean(0) for members in ensembles)
    log_p, log_q = F.log_softmax(z / o.temperature, -1), (q / len(ensembles)).log()
    if o.distill_loss == "kl":
        return o.temperature**2 * F.kl_div(log_q, log_p, log_target=True, reduction="batchmean")
    return o.temperature**2 * F.cross_entropy(log_p, log_q.exp())


class Merger:
    """Averages whole state_dicts. DiLoCo's outer optimizer is PyTorch's SGD."""

    def __init__(self, models: list[nn.Module], rows: list[int], o: argparse.Namespace) -> None:
        self.models, self.shares, self.o = models, [count / sum(rows) for count in rows], o
        self.merged = copy.deepcopy(models[0])
        self.sent: list[list[Tensor]] = []
        self.sent_at = 0
        if o.sync == "diloco":
            self.outer = torch.optim.SGD(self.merged.parameters(), o.outer_lr, o.outer_momentum, nesterov=True)

    @staticmethod
    def tensors(model: nn.Module) -> list[Tensor]:
        return [*model.parameters(), *(buffer for buffer in model.buffers() if buffer.is_floating_point())]

    @torch.no_grad()
    def send(self, steps: int) -> None:
        self.sent, self.sent_at = [[w.clone() for w in self.tensors(model)] for model in self.models], steps
        for c, *sent in zip(self.tensors(self.merged), *self.sent, strict=True):
            mean = sum(share * w for share, w in zip(self.shares, sent, strict=True))
            if self.o.sync == "diloco" and c.requires_grad:
                c.grad = c - mean
            else:
                c.copy_(mean)
        if self.o.sync == "diloco":
            self.outer.step()

    @torch.no_grad()
    def take_effect(self) -> None:
        for model, sent in zip(self.models, self.sent, strict=False):
            for w, c, before in zip(self.tensors(model), self.tensors(self.merged), sent, strict=True):
                w += c - before
        self.sent = []

    def after(self, steps: int) -> None:
        if steps % self.o.sync_every == 0:
            self.send(steps)
        if steps == self.sent_at + self.o.sync_delay:
            self.take_effect()

    def finish(self, steps: int) -> None:
        self.take_effect()
        if self.sent_at != steps:
            self.send(steps)
            self.take_effect()


@dataclass
class Team:
    o: argparse.Namespace
    x: Tensor
    y: Tensor
    model: Normalised

    def __post_init__(self) -> None:
        self.optimizer = torch_train.make_optimizer(self.model, self.o)
        self.batches = torch_train.batches(len(self.x), 0, self.o)
        self.unlabelled, self.rows_used = None, 0
        if self.o.unlabelled_data:
            x, y = load(self.o.unlabelled_data, self.o)
            self.unlabelled = x[(y != NO_TARGET).all(1)] if y.dim() == 2 else x

    def next_batch(self) -> tuple[Tensor, Tensor, Tensor]:
        """The inputs, the labels of the first of them, and where all of them have a target."""
        rows = next(self.batches)
        x, y = self.x[rows], self.y[rows]
        if self.unlabelled is None:
            return x, y, y
        more = self.unlabelled[(self.rows_used + torch.arange(len(rows))) % len(self.unlabelled)]
        self.rows_used += len(rows)
        return torch.cat([x, more]), y, torch.cat([y, torch.zeros_like(y)])


def make_teams(arguments: str) -> list[Team]:
    teams = []
    for number, o in enumerate(options_of_teams(arguments)):
        x, y = load(o.data[number % len(o.data)], o)
        teams.append(Team(o, x, y, Normalised(0 if o.sync else number, x, o)))
    return teams


def train(teams: list[Team], trained: Mapping[str, list[Team]]) -> None:
    """`trained` has the teachers, by name."""
    run = teams[0].o
    teachers = [[frozen(team.model) for team in trained[name]] for name in run.teacher]
    merger = Merger([team.model for team in teams], [len(team.x) for team in teams], run) if run.sync else None
    for step in range(run.steps):
        distilling = step >= run.distill_burn_in and (teachers or run.distill != "none")
        if distilling and (step - run.distill_burn_in) % run.distill_every == 0:
            copies = [frozen(team.model) for team in teams]
        batches = [team.next_batch() for team in teams]
        outputs = [team.model(x) for team, (x, _, _) in zip(teams, batches, strict=True)]
        for number, (team, (x, y, targets), z) in enumerate(zip(teams, batches, outputs, strict=True)):
            loss = torch_train.task_loss(with_targets(z[: len(y)], y), with_targets(y, y), team.o.label_smoothing)
            if distilling:
                others = [other for other in range(len(teams)) if other != number and run.distill != "none"]
                peers = [[outputs[other] if run.distill == "logit" else copies[other](x)] for other in others]
                ensembles = peers + [[member(x) for member in teacher] for teacher in teachers]
                # The labelled rows and the unlabelled ones weigh the same.
                for part in (parts := torch.arange(len(x)).split(len(y))):
                    rows = [[with_targets(member[part], targets[part]) for member in members] for members in ensembles]
                    taught = distillation_loss(with_targets(z[part], targets[part]), rows, team.o)
                    loss = loss + team.o.distill_weight * taught / len(parts)
            team.optimizer.zero_grad()
            loss.backward()
            torch_train.update(team.model, team.optimizer, torch_train.learning_rate(step, run.steps, team.o), team.o)
        if merger:
            merger.after(step + 1)
    if merger:
        merger.finish(run.steps)
