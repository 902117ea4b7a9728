"""The objects of a report. tools/python_types.py writes this file from docs/report.schema.json."""

from __future__ import annotations

from typing import Literal

from ._record import Record


class Frame(Record):
    file: str
    line: int
    """0 if it is not known."""
    function: str
    python: bool
    user: bool
    """It is in the user's own code."""
    source: str | None
    """The text of the line, for the innermost few of the user's frames."""
    source_changed: bool | None
    """The file has changed since the job started, so there is no `source`."""
    module: str | None
    """Of a native frame: its ELF file."""
    offset: int | None


class Value(Record):
    text: str
    ranks: list[int]


class Why(Record):
    text: str
    """A sentence, whose wording may change."""
    kind: str
    """One of `paths`, `branch`, `loop`, `earlier_branch`, `decision`, `value`, `line`, `submodule`, `history`,
    `wait`, `error`, `setting`, `hardware`, `dump`, `recompilation`, `guard`, `frequency`, `threads` and
    `synchronisation`. A later release may add more.
    """
    location: Frame | None
    name: str | None
    """Of a value, as Python would spell it."""
    values: list[Value]
    """What it is, and on which ranks. The rarest comes first."""

    _parts = {
        "location": Frame,
        "values": Value,
    }


class AdviceCode(Record):
    code: str
    arguments: list[str]


class Variable(Record):
    name: str
    value: str


class FrameLocals(Record):
    frame: Frame
    variables: list[Variable]

    _parts = {
        "frame": Frame,
        "variables": Variable,
    }


class Wait(Record):
    kind: str
    what: str
    """What is awaited, in words."""
    released_by: str | None
    """Who can end the wait, in words."""
    evidence: str | None
    """Where that was read, in words."""
    seconds: float
    """Its age, at least."""


class Entry(Record):
    """A thread or an asyncio task."""

    id: str
    """It stands for one thread or task in the whole report, in whichever lists that appears."""
    pid: int | None
    """As torchbpf's PID namespace on that host has it."""
    tid: int | None
    """For an asyncio task, that of its event loop's thread."""
    container_pid: int | None
    """In its own PID namespace, if that differs."""
    rank: int | None
    """The global rank."""
    gone: bool
    """It has ended, or was left behind by a fork."""
    host: str | None
    gpu: str | None
    name: str | None
    """Python's name for the thread or task, or else the kernel's."""
    title: str | None
    """What its process runs."""
    coroutine: bool | None
    """True for an asyncio task."""
    state: str
    """For one that is gone, how it ended. In a finding of slowness, what it spends its time on."""
    share: float | None
    """In a finding of slowness: the share of its rank's time that goes to that."""
    location: Frame | None
    """The innermost frame in the user's own code, or else the most telling."""
    inside: Frame | None
    """The frame of a framework that shows what that call is doing."""
    library: str | None
    """For a thread or task that runs none of the user's code: the library whose it is."""
    start_here: bool | None
    """False for a culprit of a tie, if the other side is in the branch that has parted them."""
    locals: list[FrameLocals]
    """With --locals: the variables of each of the user's frames, innermost first."""
    quiet_seconds: float | None
    """For how long it has shown no progress, at least."""
    task: str | None
    """What it is in the middle of."""
    wait: Wait | None
    stack: list[Frame]
    """Innermost first."""

    _parts = {
        "location": Frame,
        "inside": Frame,
        "locals": FrameLocals,
        "wait": Wait,
        "stack": Frame,
    }


class Edge(Record):
    """Each entry in `from` waits for those in `to`."""

    from_: list[str]
    """Ids of entries of this finding."""
    to: list[str]
    """Likewise. Parties that the finding does not list are left out."""
    kind: str | None
    """The kind of their wait."""
    needs: Literal["all", "any"] | None
    """Whether the wait needs all of its parties or any one. Null if that is not known."""
    direct: bool
    """If false, they wait for no entry in particular, and `to` has the culprits."""


class HostEvent(Record):
    kind: str
    text: str
    host: str | None


class BrokenLink(Record):
    host: str
    peer_host: str
    local: str | None
    remote: str | None
    rank: int | None
    peer_rank: int | None


class SuspectGpu(Record):
    rank: int | None
    host: str
    gpu: str | None
    bus_id: str | None


class Operation(Record):
    sequence: int
    """Its place among the group's collectives, from 1. 0 for anything else."""
    name: str
    """Such as all_reduce."""
    count: int | None
    dtype: str | None
    root: int | None
    called: str | None
    """The program's call, if `name` only carries that out."""
    site: str | None
    """Where the program made it, such as train.py:34."""


class Collective(Record):
    ranks: list[int]
    operations: list[Operation]

    _parts = {
        "operations": Operation,
    }


class Belief(Record):
    pid: int
    host: str | None
    agent: bool
    """It is torchrun's agent, whose `rank` and `size` count nodes."""
    rank: int | None
    size: int
    store: str
    connected: bool
    """Whether it has reached that store."""
    id: str | None
    """Of torchrun's rendezvous."""


class Finding(Record):
    """One root cause."""

    id: str
    """No other finding of the report has it. A hang keeps it in all the reports of one `watch` or `run`."""
    kind: Literal["deadlock", "abandoned", "mismatch", "stall", "slow"]
    certainty: Literal["proven", "inferred"]
    in_background: bool | None
    """It holds up only background threads, while their main threads make progress."""
    summary: str
    """The headline. Its wording may change."""
    why: list[Why]
    """The evidence, the most telling first."""
    advice: list[str]
    """Sentences, whose wording may change."""
    advice_codes: list[AdviceCode]
    culprits: list[Entry]
    """Empty where the cause is the network or a device."""
    waiters: list[Entry]
    """Those that the culprits hold up, directly or not."""
    related: list[Entry]
    """Mentioned, but neither to blame nor held up."""
    edges: list[Edge]
    """Who needs whom among those entries."""
    activity: Literal["idle", "io", "computing"] | None
    """Of a stall: what the culprit and its child processes do."""
    lost_share: float | None
    """Of slowness: the share of its time that the job would gain without this cause."""
    cause: str | None
    """Of slowness, or of a hang in which no rank is to blame."""
    unfinished_ranks: list[int]
    """With the cause `device`: the ranks on which the operation does not end."""
    not_compared: list[str]
    """With the cause `device`: what has to agree but could not be compared."""
    host_events: list[HostEvent]
    """What the hosts show. A `kind` is xid, aer, iommu_fault, adapter, amdgpu, oom, port_down, port_errors,
    shm_full, acs or iommu.
    """
    broken_links: list[BrokenLink]
    """With the cause `network`: connections that do not deliver. The addresses are null if only NCCL's counters show
    it.
    """
    suspect_gpus: list[SuspectGpu]
    """With the cause `device`: the GPU that is stuck, or those of which one is."""
    suspect_hosts: list[str]
    """The hosts of the suspect GPUs, or those that all broken links share. One that gave no snapshot is named by its
    address.
    """
    timeout_in_seconds: float | None
    """Until a group's timeout ends the job."""
    collectives: list[Collective]
    """Of a mismatch: the last operations of each set of ranks that agree."""
    beliefs: list[Belief]
    """Where ranks disagree on how to meet."""

    _parts = {
        "why": Why,
        "advice_codes": AdviceCode,
        "culprits": Entry,
        "waiters": Entry,
        "related": Entry,
        "edges": Edge,
        "host_events": HostEvent,
        "broken_links": BrokenLink,
        "suspect_gpus": SuspectGpu,
        "collectives": Collective,
        "beliefs": Belief,
    }


class Job(Record):
    pid: int
    host: str | None
    command: str | None
    state: Literal["moving", "idle", "still"]
    quiet_seconds: float


class Progress(Record):
    state: Literal["moving", "idle", "still"]
    quiet_seconds: float
    """For how long nothing has been seen to move, at least."""
    advice: list[str]
    """What to try next, if there is no finding."""
    advice_codes: list[AdviceCode]
    threads: list[Entry]
    """Each main thread, each thread or task that runs the user's code, and those that they wait for."""
    jobs: list[Job]
    """Each job that is watched, named by its oldest process. If one is still, so is the report."""

    _parts = {
        "advice_codes": AdviceCode,
        "threads": Entry,
        "jobs": Job,
    }


class Gap(Record):
    """Something that could not be seen."""

    code: str
    message: str
    could_hide_finding: bool
    """If so, and there is no finding, the exit status is 3."""
    pid: int | None
    host: str | None
    command: str | None
    """One that would close it."""


class Communicator(Record):
    address: str
    id: str
    rank: int
    size: int
    device: int
    error: str | None
    launches: dict[str, int] | None
    """Counts, by the kind of collective."""


class Call(Record):
    function: str
    tid: int
    communicator: str
    sequence: int
    """Its place among the group's collectives, from 1. 0 for anything else."""
    name: str
    """Such as all_reduce."""
    count: int | None
    dtype: str | None
    root: int | None
    peer: int | None
    stream: str
    size: int | None
    rank: int | None
    color: int | None


class Kernel(Record):
    name: str
    stream: int
    behind: int
    seconds: float


class Device(Record):
    """One process's use of a GPU."""

    pid: int
    gpu: str | None
    nccl_version: str | None
    layout: str | None
    communicators: list[Communicator]
    calls: list[Call]
    kernels: list[Kernel]

    _parts = {
        "communicators": Communicator,
        "calls": Call,
        "kernels": Kernel,
    }


class Probe(Record):
    name: str
    state: str
    hits: int
    hits_per_second: float


class IncidentJob(Record):
    """Of an incident."""

    id: str
    user: str | None
    cgroup: str | None
    slurm_job: str | None
    pod: str | None


class Exit(Record):
    pid: int
    host: str | None
    rank: int | None
    name: str | None
    unix_ms: int
    status: int | None
    signal: int | None
    out_of_memory: bool
    last_error: str | None
    """In the log of the process that died first."""


class Phases(Record):
    """From slow: the share of the time that each part of a step takes. They add up to 1."""

    input: float
    forward: float
    backward: float
    optimizer: float
    collectives: float
    gpu: float
    compile: float
    checkpoint: float
    other: float


class Part(Record):
    phase: Literal["input", "forward", "backward", "optimizer", "collectives", "gpu", "compile", "checkpoint", "other"]
    share: float
    state: str
    """What it mostly does then, in words."""
    inside: Frame | None
    """The innermost function of a library that has at least half of that time."""

    _parts = {
        "inside": Frame,
    }


class Line(Record):
    """A line of the user's code, or of a library where no such line is on the stack."""

    location: Frame
    share: float
    """The mean over the ranks."""
    inside: Frame | None
    """That of its largest part."""
    thread: str | None
    """The one that mostly runs it, unless that trains."""
    ranks: list[int]
    """Those that spend much on it, unless that is all of them."""
    parts: list[Part]
    """Its share by phase, the largest first."""

    _parts = {
        "location": Frame,
        "inside": Frame,
        "parts": Part,
    }


class Shares(Record):
    """What its training thread does, in whichever phase. They add up to 1."""

    working: float
    gpu: float
    collectives: float
    input: float
    gc: float
    other_waits: float
    no_cpu: float


class Rank(Record):
    """Where one rank's time goes."""

    rank: int | None
    pid: int
    tid: int
    host: str | None
    steps_per_second: float | None
    last_to_arrive: float | None
    """How often it hardly had to wait, at the collective where the ranks wait longest."""
    phases: Phases
    shares: Shares
    """What its training thread does, in whichever phase. They add up to 1."""

    _parts = {
        "phases": Phases,
        "shares": Shares,
    }


class StepSecond(Record):
    before: float
    now: float


class GrownPhase(Record):
    phase: Literal["input", "forward", "backward", "optimizer", "collectives", "gpu", "compile", "checkpoint", "other"]
    before: float
    now: float


class GrownLine(Record):
    location: Frame
    before: float
    now: float

    _parts = {
        "location": Frame,
    }


class Baseline(Record):
    """With --baseline: what has grown, the most first. Times are seconds of a step, or shares of all the time if
    `step_seconds` is null.
    """

    step_seconds: StepSecond | None
    phases: list[GrownPhase]
    lines: list[GrownLine]

    _parts = {
        "step_seconds": StepSecond,
        "phases": GrownPhase,
        "lines": GrownLine,
    }


class ReportFields(Record):
    """The fields of a `Report`."""

    schema: int
    """The version of this format."""
    torchbpf_version: str
    """The version that made the report."""
    captured_by: str | None
    """The version that took the snapshot. Absent if that was 0.1.0, or if merged snapshots differ in it."""
    findings: list[Finding]
    """The most serious first."""
    progress: Progress
    gaps: list[Gap]
    blocked: list[Entry]
    """Blocked for longer than the threshold, but part of no finding."""
    idle: list[Entry]
    """With --all-threads."""
    active: list[Entry]
    """With --all-threads."""
    devices: list[Device]
    """With --all-threads."""
    processes: int
    """How many there are."""
    threads: int
    """How many there are."""
    idle_threads: int
    """How many there are."""
    threshold_seconds: float
    """The threshold in force."""
    probes: list[Probe]
    """How often each probe has run, and whether it is attached."""
    hosts: list[str]
    """If snapshots were merged."""
    job: IncidentJob | None
    """Of an incident."""
    job_ended: bool | None
    """True in the last report of a job that has ended. If that has findings, the job died hung."""
    exits: list[Exit]
    """Of a job that died, in order."""
    duration_seconds: float | None
    """Of the recording that slow made."""
    steps_per_second: float | None
    """From slow. A step is a backward pass."""
    phases: Phases | None
    lines: list[Line]
    """From slow: where the training threads' time goes, the largest first. A wait counts for the line that it waits
    for.
    """
    other_lines: list[Line]
    """From slow: where the job's other threads compute. Their shares are of one CPU."""
    ranks: list[Rank]
    """From slow."""
    baseline: Baseline | None
    """With --baseline: what has grown, the most first. Times are seconds of a step, or shares of all the time if
    `step_seconds` is null.
    """

    _parts = {
        "findings": Finding,
        "progress": Progress,
        "gaps": Gap,
        "blocked": Entry,
        "idle": Entry,
        "active": Entry,
        "devices": Device,
        "probes": Probe,
        "job": IncidentJob,
        "exits": Exit,
        "phases": Phases,
        "lines": Line,
        "other_lines": Line,
        "ranks": Rank,
        "baseline": Baseline,
    }
