#include "snapshot/unpack.h"

#define ZLIB_CONST
#include <bzlib.h>
#include <lzma.h>
#include <rapidjson/encodedstream.h>
#include <zlib.h>
#include <zstd.h>

#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace torchbpf {
namespace {

constexpr size_t kChunk = 1 << 16;
constexpr uint64_t kMaxDictionary = 128 << 20;

enum class Progress { kMore, kDone, kBroken };

absl::Status TooLarge(size_t limit) {
  return absl::ResourceExhaustedError(absl::StrCat("it unpacks to over ", limit >> 20, " MB"));
}

// zlib's stream has set the pattern that the others follow.
struct ZstdStream {
  const char* next_in;
  size_t avail_in;
  char* next_out;
  size_t avail_out;
};

// Appends one compressed stream to `text`, and takes it off `bytes`.
template <typename Stream, typename Step>
absl::Status Pump(Stream& stream, Step step, absl::string_view& bytes, size_t limit, std::string& text) {
  stream.next_in = reinterpret_cast<decltype(stream.next_in)>(const_cast<char*>(bytes.data()));
  stream.avail_in = bytes.size();
  std::string chunk(kChunk, '\0');
  for (Progress progress = Progress::kMore; progress != Progress::kDone;) {
    stream.next_out = reinterpret_cast<decltype(stream.next_out)>(chunk.data());
    stream.avail_out = kChunk;
    progress = step();
    if (text.size() + kChunk - stream.avail_out > limit) return TooLarge(limit);
    text.append(chunk, 0, kChunk - stream.avail_out);
    if (progress != Progress::kDone && stream.avail_in == 0 && stream.avail_out > 0) {
      return absl::DataLossError("it is cut short");
    }
    if (progress == Progress::kBroken) return absl::DataLossError("its compression is damaged");
  }
  bytes.remove_prefix(bytes.size() - stream.avail_in);
  return absl::OkStatus();
}

Progress ProgressOf(int code, int more, int done) {
  return code == more ? Progress::kMore : code == done ? Progress::kDone : Progress::kBroken;
}

absl::Status Gunzip(absl::string_view& bytes, size_t limit, std::string& text) {
  constexpr int kWithGzipHeader = 16;
  z_stream stream{};
  inflateInit2(&stream, MAX_WBITS + kWithGzipHeader);
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  const auto step = [&] { return ProgressOf(inflate(&stream, Z_NO_FLUSH), Z_OK, Z_STREAM_END); };
  return Pump(stream, step, bytes, limit, text);
}

absl::Status Unxz(absl::string_view& bytes, size_t limit, std::string& text) {
  lzma_stream stream{};
  if (lzma_stream_decoder(&stream, kMaxDictionary, 0) != LZMA_OK) return absl::InternalError("there is no memory");
  const absl::Cleanup end = [&] { lzma_end(&stream); };
  const auto step = [&] { return ProgressOf(lzma_code(&stream, LZMA_RUN), LZMA_OK, LZMA_STREAM_END); };
  return Pump(stream, step, bytes, limit, text);
}

absl::Status Bunzip(absl::string_view& bytes, size_t limit, std::string& text) {
  bz_stream stream{};
  BZ2_bzDecompressInit(&stream, 0, 0);
  const absl::Cleanup end = [&] { BZ2_bzDecompressEnd(&stream); };
  const auto step = [&] { return ProgressOf(BZ2_bzDecompress(&stream), BZ_OK, BZ_STREAM_END); };
  return Pump(stream, step, bytes, limit, text);
}

absl::Status Unzstd(absl::string_view& bytes, size_t limit, std::string& text) {
  const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  ZstdStream stream{};
  const auto step = [&] {
    ZSTD_inBuffer in{stream.next_in, stream.avail_in, 0};
    ZSTD_outBuffer out{stream.next_out, stream.avail_out, 0};
    const size_t left = ZSTD_decompressStream(context.get(), &out, &in);
    stream = {stream.next_in + in.pos, in.size - in.pos, nullptr, out.size - out.pos};
    return ZSTD_isError(left) != 0 ? Progress::kBroken : left == 0 ? Progress::kDone : Progress::kMore;
  };
  return Pump(stream, step, bytes, limit, text);
}

using Decompressor = absl::Status (*)(absl::string_view&, size_t, std::string&);

Decompressor DecompressorOf(absl::string_view bytes) {
  if (absl::StartsWith(bytes, "\x1f\x8b")) return Gunzip;
  if (absl::StartsWith(bytes, "\x28\xb5\x2f\xfd")) return Unzstd;
  if (absl::StartsWith(bytes, "\xfd\x37zXZ")) return Unxz;
  return absl::StartsWith(bytes, "BZh") ? Bunzip : nullptr;
}

// As PowerShell writes what is redirected.
absl::StatusOr<std::string> FromUtf16(const std::string& bytes, size_t limit) {
  struct Output {
    using Ch [[maybe_unused]] = char;
    void Put(char letter) { text.push_back(letter); }
    std::string text;
  } output;
  rapidjson::MemoryStream memory(bytes.data(), bytes.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> input(memory);
  while (input.Peek() != 0) {
    if (!rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>::Transcode(input, output)) {
      return absl::DataLossError("it is damaged UTF-16");
    }
    if (output.text.size() > limit) return TooLarge(limit);
  }
  return std::move(output.text);
}

}  // namespace

absl::StatusOr<std::string> Unpack(absl::string_view bytes, size_t limit) {
  std::string text;
  if (DecompressorOf(bytes) == nullptr) text = std::string(bytes);
  // Parallel compressors write one stream after another.
  while (const Decompressor decompress = DecompressorOf(bytes)) {
    if (absl::Status status = decompress(bytes, limit, text); !status.ok()) return status;
  }
  if (absl::StartsWith(text, "\xff\xfe") || absl::StartsWith(text, "\xfe\xff")) return FromUtf16(text, limit);
  if (constexpr absl::string_view kMark = "\xef\xbb\xbf"; absl::StartsWith(text, kMark)) text.erase(0, kMark.size());
  return text;
}

}  // namespace torchbpf
