#include "snapshot/unpack.h"

#include <archive.h>
#include <endian.h>
#include <zlib.h>

#include <array>
#include <utility>

#include "absl/strings/str_cat.h"

namespace torchbpf {
namespace {

constexpr size_t kBlockSize = 1 << 16;
constexpr int kMaxFilters = 2;  // The file itself counts as one.

}  // namespace

Unpacker::Unpacker(absl::string_view file, size_t limit)
    : limit_(limit),
      file_(file),
      unread_(file),
      archive_(archive_read_new(), archive_read_free),
      block_(kBlockSize, '\0') {
  status_ = Open();
  Refill();
}

absl::Status Unpacker::Open() {
  if (!archive_) return absl::ResourceExhaustedError("there is no memory");
  for (const auto support : {archive_read_support_filter_gzip, archive_read_support_filter_zstd,
                             archive_read_support_filter_xz, archive_read_support_filter_bzip2}) {
    // With a mere warning, libarchive would run an external program for that filter.
    if (support(archive_.get()) != ARCHIVE_OK) {
      return absl::UnimplementedError("this torchbpf's libarchive lacks one of gzip, zstd, xz and bzip2");
    }
  }
  archive_read_support_format_raw(archive_.get());
  archive_read_support_format_empty(archive_.get());
  const auto read = [](archive* /*reader*/, void* context, const void** data) -> la_ssize_t {
    Unpacker& self = *static_cast<Unpacker*>(context);
    self.file_exhausted_ = self.unread_.empty();
    *data = self.unread_.data();
    return static_cast<la_ssize_t>(std::exchange(self.unread_, {}).size());
  };
  if (archive_read_open(archive_.get(), this, nullptr, read, nullptr) != ARCHIVE_OK) return Failure();
  // The limit would not hold for what passes between two of them.
  if (archive_filter_count(archive_.get()) > kMaxFilters) return absl::DataLossError("it is compressed more than once");
  archive_entry* entry = nullptr;
  const int header = archive_read_next_header(archive_.get(), &entry);
  exhausted_ = header == ARCHIVE_EOF;
  return header == ARCHIVE_OK || exhausted_ ? absl::OkStatus() : Failure();
}

// Each filter has its own words for a file that ends too soon, and libarchive has no code for it.
absl::Status Unpacker::Failure() const {
  return absl::DataLossError(file_exhausted_ ? "it is cut short" : "its compression is damaged");
}

bool Unpacker::IsGzip() const { return archive_filter_code(archive_.get(), 0) == ARCHIVE_FILTER_GZIP; }

// libarchive checks those of the other formats. Files that were concatenated have one for each part, and pass.
bool Unpacker::FailsGzipChecksum() const {
  const std::array<uint32_t, 2> trailer = {htole32(checksum_), htole32(unpacked_)};
  return IsGzip() &&
         file_.rfind({reinterpret_cast<const char*>(trailer.data()), sizeof trailer}) == absl::string_view::npos &&
         file_.rfind("\x1f\x8b\x08") == 0;
}

bool Unpacker::Refill() {
  if (status_.ok() && !exhausted_) {
    const la_ssize_t size = archive_read_data(archive_.get(), block_.data(), block_.size());
    if (size < 0) {
      status_ = Failure();
    } else if (unpacked_ + size > limit_) {
      status_ = absl::ResourceExhaustedError(absl::StrCat("it unpacks to over ", limit_ >> 20, " MB"));
    } else if (size > 0) {
      next_ = block_.data();
      end_ = next_ + size;
      unpacked_ += size;
      if (IsGzip()) checksum_ = crc32(checksum_, reinterpret_cast<const Bytef*>(next_), size);
      return true;
    } else if (FailsGzipChecksum()) {
      status_ = absl::DataLossError("its compression is damaged");
    }
  }
  exhausted_ = true;
  return false;
}

}  // namespace torchbpf
