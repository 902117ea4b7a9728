// The file iterator: who holds which end of each pipe and socket. Reading the kernel's objects works across network
// and mount namespaces, and cannot block on a dead mount as stat can.
#include "common.h"

enum { S_IFMT = 0170000, S_IFIFO = 0010000, S_IFREG = 0100000, S_IFSOCK = 0140000 };
enum { AF_UNIX = 1, AF_INET = 2, AF_INET6 = 10, SOCK_STREAM = 1, SOCK_SEQPACKET = 5 };

// The far ends of the job's pipes and sockets, by inode or by ports. Nothing else of other processes is listed.
struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 16384);
  __type(key, __u64);
  __type(value, __u8);
} other_ends SEC(".maps");

// Each worker of a multiprocessing pool has descriptors of all earlier ones, so a large pool has millions. The children
// of one parent get only so many in one listing. User space sets these two.
__u64 most_files_of_family = 0;
__u64 listing_number = 0;

struct family_count {
  __u64 listing;
  __u64 files;
  __u64 last_skipped;  // A pid.
};

struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 1024);
  __type(key, __u64);
  __type(value, struct family_count);
} families SEC(".maps");

// Says so once for each process that is cut off.
static __always_inline bool is_past_limit(struct seq_file* listing, struct task_struct* leader) {
  const __u64 family =
      (__u64)BPF_CORE_READ(leader, real_cred, uid.val) << 32 | BPF_CORE_READ(leader, real_parent, tgid);
  struct family_count* count = bpf_map_lookup_elem(&families, &family);
  if (!count || count->listing != listing_number) {
    const struct family_count first = {.listing = listing_number};
    bpf_map_update_elem(&families, &family, &first, BPF_ANY);
    return 0;
  }
  if (++count->files < most_files_of_family) return 0;
  const __u32 pid = visible_id(leader);
  const struct file_record mark = {.pid = pid, .flags = FILE_REST_SKIPPED};
  if (count->last_skipped != pid && bpf_seq_write(listing, &mark, sizeof mark) == 0) count->last_skipped = pid;
  return 1;
}

static __always_inline __u64 connection_key(__u64 local_port, __u64 remote_port) {
  return 1ULL << 63 | local_port << 16 | remote_port;
}

static __always_inline void map_ipv4(__u8* to, __be32 address) {
  to[10] = to[11] = 0xff;
  __builtin_memcpy(to + 12, &address, sizeof address);
}

static __always_inline void read_socket(struct socket* socket, struct file_record* record) {
  struct sock* sock = BPF_CORE_READ(socket, sk);
  const short type = BPF_CORE_READ(socket, type);
  if (type != SOCK_STREAM && type != SOCK_SEQPACKET) return;
  record->family = BPF_CORE_READ(sock, __sk_common.skc_family);
  record->state = BPF_CORE_READ(sock, __sk_common.skc_state);
  if (record->family == AF_UNIX) {
    record->drained = BPF_CORE_READ(sock, sk_wmem_alloc.refs.counter);
    if (!bpf_core_type_exists(struct unix_sock)) return;
    record->peer_inode = BPF_CORE_READ((struct unix_sock*)sock, peer, sk_socket, file, f_inode, i_ino);
    return;
  }
  if (record->family != AF_INET && record->family != AF_INET6) return;
  if (bpf_core_field_exists(sock->__sk_common.skc_net.net)) {
    record->net_namespace = BPF_CORE_READ(sock, __sk_common.skc_net.net, ns.inum);
  }
  record->local_port = BPF_CORE_READ(sock, __sk_common.skc_num);
  record->remote_port = __builtin_bswap16(BPF_CORE_READ(sock, __sk_common.skc_dport));
  struct tcp_sock* tcp = (struct tcp_sock*)sock;
  record->drained = BPF_CORE_READ(tcp, snd_una);
  const __u32 undelivered = BPF_CORE_READ(tcp, write_seq) - record->drained;
  record->sent = BPF_CORE_READ(tcp, bytes_acked) + undelivered;
  record->received = BPF_CORE_READ(tcp, bytes_received);
  if (record->remote_port && undelivered) record->flags |= FILE_UNDELIVERED;
  // A packet that a firewall of this host drops counts as a probe. A peer that is only slow to read answers those.
  struct inet_connection_sock* connection = (struct inet_connection_sock*)sock;
  if (BPF_CORE_READ(connection, icsk_retransmits) + BPF_CORE_READ(connection, icsk_probes_out) >= 2) {
    record->flags |= FILE_UNANSWERED;
  }
  if (record->family == AF_INET) {
    map_ipv4(record->local_address, BPF_CORE_READ(sock, __sk_common.skc_rcv_saddr));
    map_ipv4(record->remote_address, BPF_CORE_READ(sock, __sk_common.skc_daddr));
  } else if (record->family == AF_INET6 && bpf_core_field_exists(sock->__sk_common.skc_v6_daddr)) {
    BPF_CORE_READ_INTO(&record->local_address, sock, __sk_common.skc_v6_rcv_saddr);
    BPF_CORE_READ_INTO(&record->remote_address, sock, __sk_common.skc_v6_daddr);
  }
}

// Which of the pipe's pages is being read, and how much of it is left.
static __always_inline __u64 read_position(struct pipe_inode_info* pipe) {
  __u64 tail = 0;
  __u64 index = 0;
  if (bpf_core_field_exists(pipe->ring_size)) {
    tail = BPF_CORE_READ_BITFIELD_PROBED(pipe, tail);
    index = tail & (BPF_CORE_READ(pipe, ring_size) - 1);
  } else {
    tail = index = BPF_CORE_READ((struct pipe_inode_info___old*)pipe, curbuf);
  }
  struct pipe_buffer* page = (void*)BPF_CORE_READ(pipe, bufs) + index * bpf_core_type_size(struct pipe_buffer);
  return tail << 32 | BPF_CORE_READ(page, len);
}

SEC("iter/task_file")
int list_files(struct bpf_iter__task_file* ctx) {
  struct task_struct* task = ctx->task;
  struct file* file = ctx->file;
  if (!task || !file) return 0;
  struct task_struct* leader = BPF_CORE_READ(task, group_leader);
  struct file_record record = {
      .fd = ctx->fd,
      .mode = BPF_CORE_READ(file, f_inode, i_mode),
      .inode = BPF_CORE_READ(file, f_inode, i_ino),
  };
  const __u32 type = record.mode & S_IFMT;
  const bool watched = is_watched(leader);
  if (watched ? is_past_limit(ctx->meta->seq, leader) : type != S_IFIFO && type != S_IFSOCK) return 0;
  if (type == S_IFSOCK) read_socket(BPF_CORE_READ(file, private_data), &record);
  if (watched) {
    if (type == S_IFREG) record.sent = BPF_CORE_READ(file, f_inode, i_size);
    if (type == S_IFIFO) record.drained = read_position(BPF_CORE_READ(file, private_data));
    if (type == S_IFIFO && record.drained >> 32 != 0) record.flags |= FILE_WAS_READ;
    const __u64 other_end = type == S_IFIFO      ? record.inode
                            : record.remote_port ? connection_key(record.remote_port, record.local_port)
                                                 : record.peer_inode;
    const __u8 present = 1;
    if (other_end != 0) bpf_map_update_elem(&other_ends, &other_end, &present, BPF_ANY);
  } else {
    const __u64 key = record.remote_port ? connection_key(record.local_port, record.remote_port) : record.inode;
    if (!bpf_map_lookup_elem(&other_ends, &key)) return 0;
    record.flags |= FILE_OF_UNWATCHED;
  }
  record.pid = visible_id(leader);
  record.flags |= BPF_CORE_READ(file, f_mode) & (FILE_READABLE | FILE_WRITABLE);
  record.device = BPF_CORE_READ(file, f_inode, i_sb, s_dev);
  bpf_seq_write(ctx->meta->seq, &record, sizeof record);
  return 0;
}
