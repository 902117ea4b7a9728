"""The cases that run live in CI. The matrix runs the rest, and tools/accuracy scores them all from saved evidence.

Evidence checks the analysis but not the readers, so these are chosen by reader, and the cheapest are preferred.
"""

from __future__ import annotations

import os

# From the start and late, by the folder of user/runtimes that each is there for.
BY_READER = {
    "asyncio": [
        "asyncio_batch_task_raised",
        "asyncio_lock_order",
        "asyncio_reply_never_comes-uvloop",
        "healthy_uvicorn_holds_requests-stream",
        "serve_uvicorn_request_never_answered-thread",
    ],
    "autograd": ["autograd_hook_needs_callers_lock", "autograd_worker_stuck_in_node"],
    "c10d": [
        "ddp_swallows_out_of_memory",
        "dist_nobody_serves_the_store",
        "dist_spawned_rank_never_joins",
        "healthy_dist_slow_rank",
    ],
    "cpython": [
        "healthy_python_busy_waits",
        "healthy_slow_providers-queue",
        "healthy_waits_behind_work-generator",
        "lock_order_python",
        "process_killed_holding_queue_lock",
        "process_pool_worker_killed",
        "python_acquire_without_release-threads",
        "python_future_task_stuck-processes",
        "python_gil_vs_mutex",
        "python_import_waits_for_thread",
        "python_lock_over_fork",
        "python_loop_keeps_failing",
        "python_polls_lock-mkdir",
        "python_writer_thread_died",
    ],
    "cuda": ["cuda_kernel_never_ends", "healthy_nccl_short_syncs"],
    "dataloader": ["healthy_training_loader", "loader_stuck_on_one_sample", "loader_worker_reads_fifo"],
    "glibc": [
        "loader_polars_pool_lost_in_fork",
        "native_loader_lock",
        "native_lost_wakeup",
        "native_owner_exited",
        "native_static_init_guard",
    ],
    "gloo": ["dist_both_receive_first", "dist_crossed_subgroups"],
    "ipc": [
        "healthy_idle_server",
        "healthy_waits_behind_work-output",
        "process_both_send_first-tcp",
        "process_flock_order",
        "process_log_reader_stuck-sleeps",
        "process_progress_pipe_full",
        "python_busy_task_gets_nowhere-log",
        "python_flock_unsupported_retries",
        "serve_response_shorter_than_its_length",
    ],
    "mpi": ["mpi_calls_differ"],
    "nccl": [
        "gpu_root_differs",
        "gpu_stops_sending-ring",
        "nccl_opposite_order",
        "nccl_sizes_differ",
        "nccl_stripped_straggler",
    ],
    "openmp": ["native_openmp_region_needs_lock"],
    "ray": ["ray_async_actor_awaits_lost_event"],
    "rpc": ["rpc_callback_needs_lock"],
    "shared_memory": ["serve_shm_spin_queue"],
    "zeromq": ["serve_replier_died_zmq"],
}
LIVE = {name for names in BY_READER.values() for name in names}
# Readers that only `slow` uses, with a case of tests/hangs/slow. All of those run in CI.
SLOW_BY_READER = {"dynamo": "slow_recompiles"}

# One of each kind of finding, those that need traced system calls or NCCL's proxy, and two healthy ones.
UNDER_THE_DAEMON = {
    "dist_crossed_subgroups",
    "gpu_link_stops_delivering-silent",
    "healthy_idle_pools",
    "healthy_slow_readers",
    "lock_order_python",
    "nccl_reduce_on_rank0",
    "process_child_died_before_put",
    "process_polls_flock",
    "python_polls_lock-exclusive_create",
    "python_polls_lock-exists",
}

# One of each thing that is found another way without BPF: thread pointers, joins, pipes, sockets, running stacks.
WITHOUT_BPF = {
    "dist_nan_branch_under_lora_rank",
    "dist_reduce_on_rank0_only",
    "healthy_slow_readers",
    "native_call_once",
    "native_mutex_over_fork",
    "native_two_mutexes",
    "nccl_reduce_on_rank0",
    "process_both_send_first-epoll",
    "process_both_send_first-tcp",
    "process_both_send_first-unix",
    "process_decoder_stderr_unread",
    "process_flock_order",
    "process_polls_flock",
    "python_gil_held_by_spin",
}

# It runs for well over the default threshold.
HEALTHY_FORMS = {"serve_shm_spin_queue"}

# With each transformation that applies to them.
TRANSFORMED = {
    "asyncio_batch_task_raised",
    "healthy_slow_providers-event",
    "healthy_slow_readers",
    "loader_worker_reads_fifo",
    "process_polls_flock",
    "python_future_provider_slow",
    "serve_replier_died_zmq",
}


def whole(what: str) -> bool:
    """Whether the matrix has asked for all "cases" or all "transformations" in place of the samples."""
    return os.environ.get("TORCHBPF_TEST_ALL") == what
