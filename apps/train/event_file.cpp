// An event file is a row of TFRecords, each holding one protocol buffer of type Event. Three kinds
// of event are too little to bring in the protocol buffer compiler and its library.
#include "apps/train/event_file.hpp"

#include <fmt/core.h>

#include <bit>
#include <chrono>
#include <filesystem>

namespace lockstep::apps {
namespace {

// Field numbers.
constexpr int kEventWallTime = 1;
constexpr int kEventStep = 2;
constexpr int kEventFileVersion = 3;
constexpr int kEventSummary = 5;
constexpr int kEventSessionLog = 7;
constexpr int kSummaryValue = 1;
constexpr int kValueTag = 1;
constexpr int kValueScalar = 2;
constexpr int kSessionStatus = 1;

constexpr uint64_t kStatusStart = 1;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

std::string little_endian(uint64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> (8 * i));
  return text;
}

std::string varint(uint64_t value) {
  std::string text;
  for (; value >= 0x80; value >>= 7) text += static_cast<char>(value | 0x80);
  return text + static_cast<char>(value);
}

std::string field(int number, WireType type, const std::string& content) {
  return varint(number * 8 + type) + (type == kBytes ? varint(content.size()) : "") + content;
}

std::string masked_crc32c(const std::string& bytes) {
  constexpr uint32_t kCastagnoli = 0x82F63B78;
  constexpr uint32_t kMaskOffset = 0xA282EAD8;
  uint32_t crc = UINT32_MAX;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * kCastagnoli);
  }
  return little_endian(std::rotr(~crc, 15) + kMaskOffset, 4);
}

std::string record(int64_t step, const std::string& content) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const std::string event =
      field(kEventWallTime, kFixed64, little_endian(std::bit_cast<uint64_t>(now.count()), 8)) +
      field(kEventStep, kVarint, varint(step)) + content;
  const std::string length = little_endian(event.size(), 8);
  return length + masked_crc32c(length) + event + masked_crc32c(event);
}

/// Readers take files in the order of their names. A count keeps that order where clocks would not.
File create_next(const std::string& folder) {
  make_folders(folder);
  for (int64_t number = 1;; ++number) {
    const std::string path = fmt::format("{}/events.out.tfevents.{:06}", folder, number);
    if (!std::filesystem::exists(path)) return File::create(path);
  }
}

}  // namespace

EventFile::EventFile(const std::string& folder, int64_t first_step) : file_(create_next(folder)) {
  const std::string start = field(kSessionStatus, kVarint, varint(kStatusStart));
  file_.append(record(0, field(kEventFileVersion, kBytes, "brain.Event:2")) +
               record(first_step, field(kEventSessionLog, kBytes, start)));
}

void EventFile::append(int64_t step, const Scalars& scalars) const {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    const std::string bits = little_endian(std::bit_cast<uint32_t>(static_cast<float>(value)), 4);
    summary += field(kSummaryValue, kBytes,
                     field(kValueTag, kBytes, tag) + field(kValueScalar, kFixed32, bits));
  }
  file_.append(record(step, field(kEventSummary, kBytes, summary)));
}

}  // namespace lockstep::apps
