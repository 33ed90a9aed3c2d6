#include "codistill/data/formats/raw/raw_array.hpp"

#include <fp16.h>

#include <bit>
#include <cstring>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/text_decoder.hpp"

namespace codistill {
namespace {

struct Half {
  std::uint16_t bits;

  operator float() const { return fp16_ieee_to_fp32_value(bits); }
};

class RawArray final : public Array {
 public:
  RawArray(std::unique_ptr<ByteFile> file, const RawHeader& header)
      : file_(std::move(file)), header_(header) {
    source_name = file_->source();
    shape = header.shape;
    holds_bytes = header.kind == 'u' && header.bytes == 1;
    holds_text = header.kind == 'S' || header.kind == 'U';
    holds_integers = header.kind == 'i' || header.kind == 'u';
    is_sequential = file_->is_gzipped();
    width_ = row_width(shape, source_name);
    constexpr double kMostDeflation = 1032;
    const double available =
        static_cast<double>(file_->size_on_disk()) * (is_sequential ? kMostDeflation : 1);
    if (static_cast<double>(shape[0] * width_) * static_cast<double>(header.bytes) >
        available - static_cast<double>(header.offset)) {
      throw bad_input("{} is too short for its shape {}: the file is truncated.", source_name,
                      format_shape(shape));
    }
    if (!is_sequential) require_end();
  }

  void read(Range rows, Destination to) override {
    if (!header_.is_column_major || width_ == 1) {
      read_values({rows.first * width_, rows.count * width_}, to);
    } else {
      read_column_major(shape, rows, to, [&](Range some, Destination tile) {
        for (Index column = 0; column < width_; ++column) {
          read_values({column * shape[0] + some.first, some.count}, advanced(tile, column * some.count));
        }
      });
    }
    if (is_sequential && rows.end() == shape[0]) require_end();
  }

  std::vector<std::string> read_texts(Range rows) override {
    std::string padded(rows.count * header_.bytes, '\0');
    file_->read(header_.offset + rows.first * header_.bytes, padded.data(), std::ssize(padded));
    const bool is_wide = header_.kind == 'U';
    const std::string all =
        is_wide ? TextDecoder(source_name, header_.is_big_endian ? "UTF-32BE" : "UTF-32LE").decode(padded)
                : std::move(padded);
    std::vector<std::string> texts;
    for (std::size_t start = 0, end = 0; start < all.size(); start = end) {
      for (Index letter = 0; letter < header_.bytes / (is_wide ? 4 : 1); ++letter) {
        ++end;
        while (is_wide && (all[end] & 0xC0) == 0x80) ++end;
      }
      texts.emplace_back(&all[start], strnlen(&all[start], end - start));
    }
    return texts;
  }

  void close() override { file_->close(); }

 private:
  /// Reading on to the end also makes zlib compare the gzip checksum.
  void require_end() {
    if (file_->text_at(header_.offset + shape[0] * width_ * header_.bytes, 1).empty()) return;
    throw bad_input("{} holds more than the shape {} in its header.", source_name, format_shape(shape));
  }

  void read_values(Range values, Destination to) {
    if (header_.kind == 'f') return read_as<Half, float, double>(values, to);
    if (header_.kind == 'i')
      return read_as<std::int8_t, std::int16_t, std::int32_t, std::int64_t>(values, to);
    read_as<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>(values, to);
  }

  /// As the one of these types that has the stored size.
  template <class Stored, class... Wider>
  void read_as(Range values, Destination to) {
    if constexpr (sizeof...(Wider) > 0) {
      if (header_.bytes != sizeof(Stored)) return read_as<Wider...>(values, to);
    }
    if constexpr (std::is_constructible_v<Destination, Stored*>) {
      if (Stored** same = std::get_if<Stored*>(&to)) return read_stored(values, *same);
    }
    constexpr Index kValuesAtOnce = 1 << 15;
    std::vector<Stored> stored;
    for (const Range some : values.blocks(kValuesAtOnce)) {
      stored.resize(some.count);
      read_stored(some, stored.data());
      if constexpr (std::is_same_v<Stored, std::uint64_t>) {
        if (std::holds_alternative<std::int64_t*>(to))
          std::ranges::replace_if(
              stored, [](Stored value) { return value > INT64_MAX; }, INT64_MAX);
      }
      std::visit([&](auto* out) { std::copy(stored.begin(), stored.end(), out); },
                 advanced(to, some.first - values.first));
    }
  }

  template <class Stored>
  void read_stored(Range values, Stored* to) {
    file_->read(header_.offset + values.first * header_.bytes, to, values.count * header_.bytes);
    if (sizeof(Stored) == 1 || header_.is_big_endian == (std::endian::native == std::endian::big)) return;
    for (Index i = 0; i < values.count; ++i) {
      std::reverse(reinterpret_cast<char*>(to + i), reinterpret_cast<char*>(to + i + 1));
    }
  }

  std::unique_ptr<ByteFile> file_;
  RawHeader header_;
  Index width_ = 0;
};

}  // namespace

std::unique_ptr<Array> raw_array(std::unique_ptr<ByteFile> file, const RawHeader& header) {
  return std::make_unique<RawArray>(std::move(file), header);
}

}  // namespace codistill
