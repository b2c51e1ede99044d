#include "data/rows/parquet_module.hpp"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>

#include <nlohmann/json.hpp>

#include "lockstep/runtime/error.hpp"

namespace lockstep {
namespace {

using Json = nlohmann::json;

void append_value(const arrow::Array& array, int64_t index, std::string& json);

/// pandas writes NaN for a missing value.
bool is_missing(const arrow::Array& array, int64_t index) {
  return array.IsNull(index) || (arrow::is_floating(array.type_id()) &&
                                 array.GetScalar(index).ValueOrDie()->ToString() == "nan");
}

void append_text(std::string_view text, std::string& json) {
  try {
    json += Json(text).dump();
  } catch (const Json::type_error&) {
    json += R"({"binary": true})";  // such as an image, which no form takes for text
  }
}

void append_items(const arrow::Array& items, std::string& json) {
  json += '[';
  for (int64_t i = 0; i < items.length() && json.size() <= kMaxRowBytes; ++i) {
    if (i > 0) json += ',';
    append_value(items, i, json);
  }
  json += ']';
}

/// A table gives each object the fields of all, so those that are null are left out.
void append_fields(const arrow::FieldVector& fields, const arrow::ArrayVector& columns,
                   int64_t index, std::string& json) {
  json += '{';
  for (size_t i = 0; i < fields.size(); ++i) {
    if (is_missing(*columns[i], index)) continue;
    if (json.back() != '{') json += ',';
    append_text(fields[i]->name(), json);
    json += ':';
    append_value(*columns[i], index, json);
  }
  json += '}';
}

void append_map(const arrow::MapArray& map, int64_t index, std::string& json) {
  json += '{';
  for (int64_t i = map.value_offset(index); i < map.value_offset(index + 1); ++i) {
    if (json.back() != '{') json += ',';
    append_text(map.keys()->GetScalar(i).ValueOrDie()->ToString(), json);
    json += ':';
    append_value(*map.items(), i, json);
  }
  json += '}';
}

void append_value(const arrow::Array& array, int64_t index, std::string& json) {
  const arrow::Type::type type = array.type_id();
  if (is_missing(array, index)) {
    json += "null";
  } else if (const auto* texts = dynamic_cast<const arrow::BinaryArray*>(&array)) {
    append_text(texts->GetView(index), json);
  } else if (const auto* large = dynamic_cast<const arrow::LargeBinaryArray*>(&array)) {
    append_text(large->GetView(index), json);
  } else if (const auto* views = dynamic_cast<const arrow::BinaryViewArray*>(&array)) {
    append_text(views->GetView(index), json);
  } else if (type == arrow::Type::MAP) {
    append_map(static_cast<const arrow::MapArray&>(array), index, json);
  } else if (type == arrow::Type::STRUCT) {
    append_fields(array.type()->fields(), static_cast<const arrow::StructArray&>(array).fields(),
                  index, json);
  } else if (type == arrow::Type::DICTIONARY) {
    const auto& codes = static_cast<const arrow::DictionaryArray&>(array);
    append_value(*codes.dictionary(), codes.GetValueIndex(index), json);
  } else if (type == arrow::Type::EXTENSION) {
    append_value(*static_cast<const arrow::ExtensionArray&>(array).storage(), index, json);
  } else {
    const std::shared_ptr<arrow::Scalar> scalar = array.GetScalar(index).ValueOrDie();
    if (const auto* list = dynamic_cast<const arrow::BaseListScalar*>(scalar.get()))
      return append_items(*list->value, json);
    const std::string text = scalar->ToString();
    const bool is_plain = arrow::is_numeric(type) || type == arrow::Type::BOOL;
    if (is_plain && Json::accept(text)) {
      json += text;
    } else {
      append_text(text, json);
    }
  }
}

class ParquetRows : public RowReader {
 public:
  explicit ParquetRows(std::string path) : path_(std::move(path)) {
    // A row group may be larger than memory, so its pages are read as they are needed.
    constexpr int64_t kRowsAtOnce = 128;
    arrow::MemoryPool* const pool = arrow::system_memory_pool();
    parquet::ReaderProperties properties(pool);
    properties.enable_buffered_stream();
    parquet::ArrowReaderProperties arrow_properties(false);
    arrow_properties.set_batch_size(kRowsAtOnce);
    arrow_properties.set_pre_buffer(false);

    const auto file = checked(arrow::io::ReadableFile::Open(path_, pool));
    bytes_ = checked(file->GetSize());
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(file, properties));
    reader_ = checked(builder.memory_pool(pool)->properties(arrow_properties)->Build());
    rows_ = reader_->parquet_reader()->metadata()->num_rows();
    batches_ = checked(reader_->GetRecordBatchReader());
  }

  std::optional<RawRow> next() override {
    while (!batch_ || index_ == batch_->num_rows()) {
      try {
        check(batches_->ReadNext(&batch_));
      } catch (const parquet::ParquetException& error) {
        reject(error.what());
      }
      if (!batch_) return std::nullopt;
      check(batch_->Validate());
      index_ = 0;
    }
    RawRow row{.place = path_ + ", row " + std::to_string(++rows_read_)};
    append_fields(batch_->schema()->fields(), batch_->columns(), index_++, row.json);
    if (row.json.size() <= kMaxRowBytes) return row;
    throw InputError(row.place + ": the row is over the limit of " + std::to_string(kMaxRowBytes) +
                     " bytes.");
  }

  int64_t bytes_read() const override {
    const double share =
        static_cast<double>(rows_read_) / std::max(static_cast<double>(rows_), 1.0);
    return static_cast<int64_t>(share * static_cast<double>(bytes_));
  }

 private:
  [[noreturn]] void reject(const std::string& problem) const {
    throw InputError("cannot read " + path_ + " as Parquet: " + problem +
                     " Check the path, or copy the file again.");
  }
  void check(const arrow::Status& status) const {
    if (!status.ok()) reject(status.message());
  }
  template <class Value>
  Value checked(arrow::Result<Value> result) const {
    check(result.status());
    return result.MoveValueUnsafe();
  }

  std::string path_;
  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  int64_t index_ = 0;  // in the batch
  int64_t rows_read_ = 0;
  int64_t rows_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace
}  // namespace lockstep

lockstep::RowReader* lockstep_open_parquet(const char* path) {
  return new lockstep::ParquetRows(path);
}
