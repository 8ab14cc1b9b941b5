"""The servers and stores of one run. Each is built when a benchmark first asks for it."""

from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import workload
from benchmarks.deployment import RatingsDeployment, Streamed
from stream_lfm.local.kafka_server import KafkaServer
from stream_lfm.local.redis_server import RedisServer
from stream_lfm.settings import Settings

BACKLOG, THOUSANDS = 600_000, 300_000  # events in the two streams on W


class Rig(ExitStack):
    """`scale` is the size of what stands for W: 1, or less in the quick form."""

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale
        self._folder = Path(self.enter_context(TemporaryDirectory(prefix="stream-lfm-bench-")))

    def sized(self, count: int) -> int:
        return round(count * self.scale)

    @cached_property
    def w(self) -> RatingsDeployment:
        return self.deploy("w", workload.shuffled(self.scale), self.sized(1_900_000))

    @cached_property
    def small(self) -> RatingsDeployment:
        return self.deploy("small", workload.shuffled(self.scale / 10), self.sized(THOUSANDS + 10_000))

    @cached_property
    def backlog(self) -> Streamed:
        return self.w.stream(self.w.take(self.sized(BACKLOG)))

    @cached_property
    def thousands(self) -> Streamed:
        return self.w.stream(self.w.take(self.sized(THOUSANDS)), 1_000)

    def deploy(self, name: str, events: workload.Workload, held_back: int) -> RatingsDeployment:
        return RatingsDeployment(*self.servers(name), events, held_back)

    def servers(self, name: str) -> tuple[Path, Settings]:
        """A folder, an empty Redis and a topic."""
        redis = self.enter_context(RedisServer(self._folder / name / "redis"))
        return self._folder / name, Settings(
            redis_url=redis.url, kafka_servers=self._kafka.servers, topic=name
        )

    @cached_property
    def _kafka(self) -> KafkaServer:
        return self.enter_context(KafkaServer(self._folder / "kafka"))
