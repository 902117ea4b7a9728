# PPO under Accelerate stops a batch's updates early once the policy has moved too far. Each rank measures that on its
# own samples, so rank 2 stops and gathers its statistics while the others are in another backward pass.
# After https://github.com/huggingface/trl/pull/254
# expect: mismatch
# certainty: proven
# advice: the same collective calls in the same order
# says: target_kl|early_stop
# marks: 3
# torch: 2.1
# needs: accelerate
# matrix: only
import os
import sys
from dataclasses import dataclass
from datetime import timedelta

if "RANK" not in os.environ:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    os.execv(sys.executable, [*torchrun, "--nproc-per-node=3", __file__])
import hang
import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from torch.distributions import Categorical

SPREAD = [1.0, 1.0, 4.0]  # Rank 2's environments give the largest observations.


@dataclass
class Config:
    ppo_epochs: int = 8
    clip: float = 0.2
    target_kl: float = 0.01


class PPO:
    def __init__(self, config):
        self.config = config
        group = InitProcessGroupKwargs(backend="gloo", timeout=timedelta(hours=1))
        self.accelerator = Accelerator(cpu=True, kwargs_handlers=[group])
        policy = torch.nn.Linear(6, 3)
        self.policy, self.optimizer = self.accelerator.prepare(policy, torch.optim.Adam(policy.parameters(), lr=0.005))

    @torch.no_grad()
    def act(self, observations):
        choices = Categorical(logits=self.policy(observations))
        actions = choices.sample()
        return actions, choices.log_prob(actions)

    def update(self, observations, actions, old_logprobs, advantages):
        logprobs = Categorical(logits=self.policy(observations)).log_prob(actions)
        ratio = (logprobs - old_logprobs).exp()
        clipped = ratio.clamp(1 - self.config.clip, 1 + self.config.clip)
        loss = -torch.min(ratio * advantages, clipped * advantages).mean()
        self.accelerator.backward(loss)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return {"loss": loss.detach(), "kl": 0.5 * (logprobs - old_logprobs).detach().square().mean()}

    def step(self, observations, actions, old_logprobs, rewards):
        advantages = (rewards - rewards.mean()) / rewards.std()
        history, early_stop = [], False
        for _ in range(self.config.ppo_epochs):
            stats = self.update(observations, actions, old_logprobs, advantages)
            history.append(stats)
            if stats["kl"] > 1.5 * self.config.target_kl:
                hang.culprit(self.accelerator.process_index, line=False)
                early_stop = True
                break
        losses = self.accelerator.gather(torch.stack([stats["loss"] for stats in history]).mean())
        return {"loss": losses.mean().item(), "stopped_early": early_stop}


torch.manual_seed(0)
ppo = PPO(Config())
rank = ppo.accelerator.process_index
torch.manual_seed(rank)
if rank != 2:
    hang.waiter(rank)
for iteration in range(1000):
    observations = torch.randn(256, 6) * SPREAD[rank]
    actions, logprobs = ppo.act(observations)
    rewards = (actions == observations[:, :3].argmax(1)).float()
    ppo.accelerator.print(iteration, ppo.step(observations, actions, logprobs, rewards))
