# A policy gives two actions to a vector of three environments. Gymnasium 1.1.1 sends a step to two workers and then
# waits for a reply from the third, which waits for a command. The report must show that the main thread waits in step
# for a worker that was sent no step and is itself waiting for a command.
# Report: https://github.com/Farama-Foundation/Gymnasium/issues/1417
# expect: deadlock
# certainty: inferred
# advice: none
# marks: 2
# needs: gymnasium
# matrix: only
import functools

import gymnasium

import hang


class Numbered(gymnasium.Wrapper):
    def __init__(self, number):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.number = number

    def reset(self, **options):
        if self.number == 2:
            hang.suspect()
        return super().reset(**options)


def policy(observations):
    return (observations[:, 2] > 0).astype(int)


environments = gymnasium.vector.AsyncVectorEnv([functools.partial(Numbered, n) for n in range(3)], context="fork")
observations, _ = environments.reset(seed=0)
for _ in range(3):
    observations, *_ = environments.step(policy(observations))
hang.suspect()
environments.step(policy(observations[:2]))
