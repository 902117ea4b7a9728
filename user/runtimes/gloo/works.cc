#include "runtimes/gloo/works.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "runtimes/c10d/dtypes.h"
#include "runtimes/gloo/probe_record.h"
#include "runtimes/tensor_impl.h"
#include "target/std_types.h"

namespace torchbpf::gloo {
namespace {

constexpr size_t kMaxTensors = 4096;
constexpr size_t kMaxWorkWords = 192;

struct Kind {
  const char* in_type;
  CollectiveKind collective;
  bool has_root;
};

// The first that matches counts.
constexpr std::array kKinds = {
    Kind{"SparseAllreduce", CollectiveKind::kSparseAllReduce, false},
    Kind{"AllreduceCoalesced", CollectiveKind::kAllReduceCoalesced, false},
    Kind{"AllgatherCoalesced", CollectiveKind::kAllGatherCoalesced, false},
    Kind{"Allreduce", CollectiveKind::kAllReduce, false},
    Kind{"Allgather", CollectiveKind::kAllGather, false},
    Kind{"Alltoall", CollectiveKind::kAllToAll, false},
    Kind{"Broadcast", CollectiveKind::kBroadcast, true},
    Kind{"ReduceScatter", CollectiveKind::kReduceScatter, false},
    Kind{"Reduce", CollectiveKind::kReduce, true},
    Kind{"Gather", CollectiveKind::kGather, false},
    Kind{"Scatter", CollectiveKind::kScatter, false},
    Kind{"Barrier", CollectiveKind::kBarrier, false},
};

const Kind* KindOf(absl::string_view type) {
  const auto* kind =
      std::ranges::find_if(kKinds, [&](const Kind& kind) { return absl::StrContains(type, kind.in_type); });
  return kind != kKinds.end() ? kind : nullptr;
}

void AddTensor(const std::vector<uint64_t>& words, Operation& operation) {
  const std::optional<TensorImpl> tensor = ParseTensorImpl(words);
  if (!tensor) return;
  operation.count = tensor->count;
  operation.dtype = DtypeName(tensor->dtype);
}

Address FirstOutput(Memory& memory, Rtti& rtti, Address work) {
  for (int word = FIRST_OUTPUTS_WORD; word < FIRST_OUTPUTS_WORD + OUTPUTS_WORDS; ++word) {
    const auto lists = ReadStdVector(memory, work + 8ULL * word, kMaxTensors);
    const Address tensor = lists && !lists->empty() && lists->size() % 3 == 0 ? memory.Follow(lists->front()) : 0;
    if (rtti.IsA(tensor, "N3c1010TensorImplE")) return tensor;
  }
  return 0;
}

}  // namespace

Operation DescribeWork(absl::string_view type, const std::vector<uint64_t>& tensor) {
  const Kind* kind = KindOf(type);
  Operation operation{.kind = kind != nullptr ? kind->collective : CollectiveKind::kAny};
  if (operation.kind.row().same_tensor) AddTensor(tensor, operation);
  return operation;
}

Operation ReadWork(Memory& memory, Rtti& rtti, Address work, int group_size) {
  const Address tensor = FirstOutput(memory, rtti, work);
  Operation operation = DescribeWork(rtti.TypeOf(work), memory.Words(tensor, TENSOR_WORDS));
  const Kind* kind = KindOf(rtti.TypeOf(work));
  // The root follows the work's own vector of those same tensors.
  for (size_t word = FIRST_OUTPUTS_WORD; kind != nullptr && kind->has_root && tensor != 0 && word < kMaxWorkWords;
       ++word) {
    const auto inputs = ReadStdVector(memory, work + 8 * word, kMaxTensors);
    if (!inputs || inputs->empty() || inputs->front() != tensor) continue;
    const int32_t root = memory.Read<int32_t>(work + 8 * (word + 3)).value_or(-1);
    if (root >= 0 && root < group_size) operation.root = root;
    break;
  }
  return operation;
}

}  // namespace torchbpf::gloo
