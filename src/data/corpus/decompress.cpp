#include "data/corpus/decompress.h"

#define ZLIB_CONST
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <new>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace depthroute {
namespace {

// A source whose next bytes can be looked at before they are taken.
class Buffered final : public ByteSource {
 public:
  explicit Buffered(std::unique_ptr<ByteSource> source) : source_(std::move(source)) {}

  // At least `bytes`, unless the source ends first.
  std::string_view peek(size_t bytes) {
    constexpr size_t kBlockBytes = size_t{64} << 10U;
    while (buffer_.size() - taken_ < bytes && !exhausted_) {
      buffer_.erase(0, std::exchange(taken_, 0));
      const size_t held = buffer_.size();
      buffer_.resize(held + kBlockBytes);
      buffer_.resize(held + source_->read(std::span(buffer_).subspan(held)));
      exhausted_ = buffer_.size() == held;
    }
    return std::string_view(buffer_).substr(taken_);
  }

  void take(size_t bytes) { taken_ += bytes; }

  size_t read(std::span<char> buffer) override {
    const size_t count = peek(1).copy(buffer.data(), buffer.size());
    take(count);
    return count;
  }

  std::string name() const override { return source_->name(); }

 private:
  std::unique_ptr<ByteSource> source_;
  std::string buffer_;
  size_t taken_ = 0;
  bool exhausted_ = false;
};

// All three formats allow several streams one after another, which parallel compressors and `cat` produce.
class Decompressor : public ByteSource {
 public:
  explicit Decompressor(std::unique_ptr<Buffered> input) : input_(std::move(input)) {}

  size_t read(std::span<char> buffer) final {
    while (true) {
      const std::string_view input = input_->peek(1);
      if (input.empty() && between_streams_) return 0;
      // Tapes and `dd` fill the last block with zeros, and xz allows them between streams.
      if (between_streams_ && input.starts_with('\0')) {
        input_->take(std::min(input.find_first_not_of('\0'), input.size()));
        continue;
      }
      const Step step = advance(input, buffer);
      input_->take(step.consumed);
      between_streams_ = step.stream_ended;
      if (step.produced > 0) return step.produced;
      require(!input.empty() || between_streams_, name(), " is truncated: its compressed data ends early");
    }
  }

  std::string name() const final { return input_->name(); }

 protected:
  struct Step {
    size_t consumed;
    size_t produced;
    bool stream_ended;
  };
  virtual Step advance(std::string_view input, std::span<char> output) = 0;

 private:
  std::unique_ptr<Buffered> input_;
  bool between_streams_ = false;
};

class Gzip final : public Decompressor {
 public:
  explicit Gzip(std::unique_ptr<Buffered> input) : Decompressor(std::move(input)) {
    constexpr int kExpectGzipHeader = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kExpectGzipHeader) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() override { inflateEnd(&stream_); }

 private:
  Step advance(std::string_view input, std::span<char> output) override {
    const auto room = static_cast<uInt>(std::min<size_t>(output.size(), UINT_MAX));
    stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream_.avail_in = static_cast<uInt>(input.size());
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = room;
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      fail("cannot decompress ", name(), ": ", stream_.msg != nullptr ? stream_.msg : zError(status));
    }
    const Step step{input.size() - stream_.avail_in, room - stream_.avail_out, status == Z_STREAM_END};
    if (step.stream_ended) inflateReset(&stream_);
    return step;
  }

  z_stream stream_{};
};

class Zstd final : public Decompressor {
 public:
  explicit Zstd(std::unique_ptr<Buffered> input) : Decompressor(std::move(input)), context_(ZSTD_createDCtx()) {
    if (context_ == nullptr) throw std::bad_alloc();
    // Large dumps are often made with `zstd --long=31`, past the decoder's default.
    ZSTD_DCtx_setParameter(context_, ZSTD_d_windowLogMax, 31);
  }
  ~Zstd() override { ZSTD_freeDCtx(context_); }

 private:
  Step advance(std::string_view input, std::span<char> output) override {
    ZSTD_inBuffer from{input.data(), input.size(), 0};
    ZSTD_outBuffer to{output.data(), output.size(), 0};
    const size_t status = ZSTD_decompressStream(context_, &to, &from);
    if (ZSTD_isError(status) != 0) fail("cannot decompress ", name(), ": ", ZSTD_getErrorName(status));
    return {from.pos, to.pos, status == 0};
  }

  ZSTD_DCtx* context_;
};

class Xz final : public Decompressor {
 public:
  explicit Xz(std::unique_ptr<Buffered> input) : Decompressor(std::move(input)) { begin_stream(); }
  ~Xz() override { lzma_end(&stream_); }

 private:
  void begin_stream() {
    constexpr uint64_t kMostMemory = uint64_t{2} << 30U;
    if (lzma_stream_decoder(&stream_, kMostMemory, 0) != LZMA_OK) throw std::bad_alloc();
  }

  Step advance(std::string_view input, std::span<char> output) override {
    stream_.next_in = reinterpret_cast<const uint8_t*>(input.data());
    stream_.avail_in = input.size();
    stream_.next_out = reinterpret_cast<uint8_t*>(output.data());
    stream_.avail_out = output.size();
    const lzma_ret status = lzma_code(&stream_, LZMA_RUN);
    if (status == LZMA_MEM_ERROR) throw std::bad_alloc();
    if (status != LZMA_OK && status != LZMA_STREAM_END && status != LZMA_BUF_ERROR) {
      fail("cannot decompress ", name(), ": ", describe(status));
    }
    const Step step{input.size() - stream_.avail_in, output.size() - stream_.avail_out, status == LZMA_STREAM_END};
    if (step.stream_ended) begin_stream();
    return step;
  }

  // liblzma has no texts for its codes.
  static const char* describe(lzma_ret status) {
    if (status == LZMA_MEMLIMIT_ERROR) return "its dictionary needs over 2 GiB of memory";
    if (status == LZMA_OPTIONS_ERROR) return "it has a filter or option that this liblzma lacks";
    return "its compressed data is damaged, or is followed by something else";
  }

  lzma_stream stream_{};
};

}  // namespace

std::unique_ptr<ByteSource> decompressed(std::unique_ptr<ByteSource> source) {
  constexpr std::string_view kZstdFrame = "\x28\xB5\x2F\xFD";
  constexpr std::string_view kZstdSkippableFrame = "\x50\x2A\x4D\x18";  // pzstd starts with one
  constexpr std::string_view kXzStream{"\xFD\x37zXZ\0", 6};
  auto input = std::make_unique<Buffered>(std::move(source));
  const std::string_view start = input->peek(kXzStream.size());
  if (start.starts_with("\x1F\x8B")) return std::make_unique<Gzip>(std::move(input));
  if (start.starts_with(kXzStream)) return std::make_unique<Xz>(std::move(input));
  if (start.starts_with(kZstdFrame) || start.starts_with(kZstdSkippableFrame)) {
    return std::make_unique<Zstd>(std::move(input));
  }
  return input;
}

}  // namespace depthroute
