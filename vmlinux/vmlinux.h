// The kernel types that bpf/ reads, with only the fields that it names. libbpf relocates each access against the
// running kernel's BTF, so the order and the offsets here mean nothing.
#pragma once

typedef signed char __s8;
typedef unsigned char __u8;
typedef short __s16;
typedef unsigned short __u16;
typedef int __s32;
typedef unsigned int __u32;
typedef long long __s64;
typedef unsigned long long __u64;
typedef __u16 __be16;
typedef __u32 __be32;
typedef __u32 __wsum;
typedef _Bool bool;

// Stable values from the kernel's user-space interface.
enum {
  BPF_MAP_TYPE_HASH = 1,
  BPF_MAP_TYPE_PERCPU_ARRAY = 6,
  BPF_MAP_TYPE_LRU_HASH = 9,
  BPF_MAP_TYPE_RINGBUF = 27,
  BPF_MAP_TYPE_TASK_STORAGE = 29,
};
enum { BPF_ANY = 0, BPF_NOEXIST = 1 };
enum { BPF_F_NO_PREALLOC = 1 };
enum { BPF_RB_NO_WAKEUP = 1, BPF_RB_AVAIL_DATA = 0 };
enum { BPF_LOCAL_STORAGE_GET_F_CREATE = 1 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
  unsigned int inum;
};

struct pid_namespace {
  struct ns_common ns;
};

struct upid {
  int nr;
  struct pid_namespace* ns;
};

struct pid {
  unsigned int level;
  struct upid numbers[1];
};

struct rq {
  __u64 clock;
  __u64 clock_task;
};

struct cfs_rq {
  struct rq* rq;
};

struct sched_entity {
  __u64 exec_start;
  __u64 sum_exec_runtime;
  struct cfs_rq* cfs_rq;
};

struct sched_info {
  unsigned long long last_arrival;
};

struct task_io_accounting {
  __u64 rchar;
  __u64 wchar;
};

struct mm_struct {
  unsigned long exec_vm;
  unsigned long start_stack;
};

typedef struct {
  int counter;
} atomic_t;

typedef struct refcount_struct {
  atomic_t refs;
} refcount_t;

struct signal_struct {
  atomic_t live;
  unsigned int flags;
  struct mm_struct* oom_mm;
};

struct super_block {
  __u32 s_dev;
};

struct inode {
  unsigned short i_mode;
  unsigned long i_ino;
  long long i_size;
  struct super_block* i_sb;
};

struct qstr {
  const unsigned char* name;
};

struct dentry {
  struct qstr d_name;
};

struct path {
  struct dentry* dentry;
};

struct file {
  struct path f_path;
  struct inode* f_inode;
  unsigned int f_mode;
  void* private_data;
};

struct pipe_buffer {
  unsigned int len;
};

struct pipe_inode_info {
  unsigned int tail;
  unsigned int ring_size;
  struct pipe_buffer* bufs;
};

// Before Linux 5.5, and so in RHEL 8.
struct pipe_inode_info___old {
  unsigned int curbuf;
};

struct net {
  struct ns_common ns;
};

typedef struct {
  struct net* net;
} possible_net_t;

struct in6_addr {
  __u8 bytes[16];
};

struct sock_common {
  __be32 skc_daddr;
  __be32 skc_rcv_saddr;
  __be16 skc_dport;
  __u16 skc_num;
  unsigned short skc_family;
  unsigned char skc_state;
  possible_net_t skc_net;
  struct in6_addr skc_v6_daddr;
  struct in6_addr skc_v6_rcv_saddr;
};

struct sock {
  struct sock_common __sk_common;
  struct socket* sk_socket;
  refcount_t sk_wmem_alloc;
};

struct tcp_sock {
  __u32 snd_una;
  __u32 write_seq;
  __u64 bytes_acked;
  __u64 bytes_received;
};

struct inet_connection_sock {
  __u8 icsk_retransmits;
  __u8 icsk_probes_out;
};

struct unix_sock {
  struct sock* peer;
};

struct socket {
  short type;
  struct file* file;
  struct sock* sk;
};

struct fdtable {
  unsigned int max_fds;
  struct file** fd;
};

struct files_struct {
  struct fdtable* fdt;
};

typedef struct {
  __u32 val;
} kuid_t;

struct cred {
  kuid_t uid;
};

struct task_struct {
  unsigned int __state;
  unsigned int flags;
  unsigned int ptrace;
  unsigned int frozen : 1;
  int on_cpu;
  int exit_state;
  int exit_code;
  int pid;
  int tgid;
  struct sched_entity se;
  struct sched_info sched_info;
  struct mm_struct* mm;
  struct task_struct* real_parent;
  struct task_struct* group_leader;
  struct pid* thread_pid;
  int* clear_child_tid;
  unsigned long nvcsw;
  unsigned long nivcsw;
  __u64 start_time;
  __u64 self_exec_id;
  const struct cred* real_cred;
  char comm[16];
  struct files_struct* files;
  struct signal_struct* signal;
  struct task_io_accounting ioac;
  void* stack;
};

// Before Linux 5.14.
struct task_struct___old {
  long state;
};

struct seq_file;

struct bpf_iter_meta {
  struct seq_file* seq;
};

struct bpf_iter__task {
  struct bpf_iter_meta* meta;
  struct task_struct* task;
};

struct bpf_iter__task_file {
  struct bpf_iter_meta* meta;
  struct task_struct* task;
  __u32 fd;
  struct file* file;
};

#pragma clang attribute pop
