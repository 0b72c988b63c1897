// The subset of msgpack that the wire protocol uses.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>

namespace holeshot {

// Writes maps and lists of any length in their 16-bit forms, and counts the keys of maps.
class Writer {
 public:
  std::string bytes;

  void text(const std::string& value) {
    write_tagged(0xdb, value.size(), 4);
    bytes += value;
  }
  void number(double value) {
    std::uint64_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    write_tagged(0xcb, bits, 8);
  }
  void integer(std::int64_t value) { write_tagged(0xd3, static_cast<std::uint64_t>(value), 8); }
  void boolean(bool value) { write_tagged(value ? 0xc3 : 0xc2, 0, 0); }
  void list(std::size_t count) { write_tagged(0xdc, count, 2); }
  template <class Values>
  void numbers(const Values& values) {
    list(values.size());
    for (double value : values) number(value);
  }

  class Map {
   public:
    explicit Map(Writer& writer) : writer_(writer), cursor_(writer.bytes.size()) {
      writer.write_tagged(0xde, 0, 2);
    }
    Writer& operator[](const char* key) {
      ++writer_.bytes[cursor_ + 2];
      writer_.text(key);
      return writer_;
    }

   private:
    Writer& writer_;
    std::size_t cursor_;
  };

 private:
  void write_tagged(int tag, std::uint64_t value, int width) {
    bytes += static_cast<char>(tag);
    while (width--) bytes += static_cast<char>(value >> 8 * width & 0xff);
  }
};

// Reads values in order. Truncated input or an unexpected type sets `failed`.
class Reader {
 public:
  Reader(const char* data, std::size_t size) : cursor_(data), end_(data + size) {}
  bool failed = false;

  std::uint64_t map() { return expect(Kind::map).size; }
  std::uint64_t list() { return expect(Kind::list).size; }
  double number() { return expect(Kind::number).number; }
  std::string text() {
    const Item item = expect(Kind::text);
    return failed ? std::string() : std::string(cursor_ - item.size, cursor_);
  }
  bool consume_nil() {
    const bool is_nil = cursor_ < end_ && *cursor_ == '\xc0';
    cursor_ += is_nil;
    return is_nil;
  }
  void skip() {
    for (std::uint64_t remaining = 1; remaining && !failed; --remaining) {
      const Item item = read_item();
      remaining += item.kind == Kind::map ? 2 * item.size : item.kind == Kind::list ? item.size : 0;
    }
  }

 private:
  enum class Kind { number, text, list, map, other };
  struct Item {
    Kind kind;
    std::uint64_t size;
    double number;
  };

  Item expect(Kind kind) {
    const Item item = read_item();
    failed = failed || item.kind != kind;
    return failed ? Item{kind, 0, 0} : item;
  }

  Item read_item() {
    const int tag = static_cast<int>(read_uint(1));
    if (tag < 0x80 || tag >= 0xe0) return {Kind::number, 0, double(tag < 0x80 ? tag : tag - 256)};
    if (tag < 0xa0) return {tag < 0x90 ? Kind::map : Kind::list, std::uint64_t(tag & 15), 0};
    if (tag < 0xc0) return consume_bytes(Kind::text, tag & 31);
    if (tag < 0xc4) return {Kind::other, 0, 0};
    if (tag < 0xc7) return consume_bytes(Kind::other, read_uint(1 << (tag - 0xc4)));
    if (tag < 0xca) return consume_bytes(Kind::other, read_uint(1 << (tag - 0xc7)) + 1);
    if (tag == 0xca) return {Kind::number, 0, bit_cast<float>(static_cast<std::uint32_t>(read_uint(4)))};
    if (tag == 0xcb) return {Kind::number, 0, bit_cast<double>(read_uint(8))};
    if (tag < 0xd0) return {Kind::number, 0, double(read_uint(1 << (tag - 0xcc)))};
    if (tag < 0xd4) {
      const int width = 1 << (tag - 0xd0);
      const std::uint64_t sign = std::uint64_t(1) << (8 * width - 1);
      return {Kind::number, 0, double(bit_cast<std::int64_t>((read_uint(width) ^ sign) - sign))};
    }
    if (tag < 0xd9) return consume_bytes(Kind::other, (std::uint64_t(1) << (tag - 0xd4)) + 1);
    if (tag < 0xdc) return consume_bytes(Kind::text, read_uint(1 << (tag - 0xd9)));
    return {tag < 0xde ? Kind::list : Kind::map, read_uint(tag & 1 ? 4 : 2), 0};
  }

  Item consume_bytes(Kind kind, std::uint64_t size) {
    failed = failed || size > static_cast<std::uint64_t>(end_ - cursor_);
    if (!failed) cursor_ += size;
    return {kind, size, 0};
  }

  std::uint64_t read_uint(int width) {
    consume_bytes(Kind::other, width);
    std::uint64_t value = 0;
    for (; width && !failed; --width) value = value << 8 | static_cast<unsigned char>(cursor_[-width]);
    return value;
  }

  template <class To, class From>
  static To bit_cast(From bits) {
    To value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
  }

  const char *cursor_, *end_;
};

}  // namespace holeshot
