// What a secret looks like, and what the name of one does.
#pragma once

#include "absl/strings/string_view.h"

namespace torchbpf {

enum class NameKind {
  kOrdinary,
  kKey,  // Also an everyday word, so it counts only where it is given a value.
  kSecret,
};

// Of a variable, an option or a header, in any case and spelling: "WANDB_KEY", "--db-password", "accessToken".
NameKind KindOfName(absl::string_view name);

// Whether it looks drawn at random, or starts as the tokens of a well-known service do. It has no spaces or dots.
bool LooksRandom(absl::string_view word);

// Such as a hash or a UUID: random, but in one case of letters.
bool IsDigest(absl::string_view word);

}  // namespace torchbpf
