#include <set>

#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/data_files.hpp"
#include "codistill/data/formats/hdf5/array.hpp"
#include "codistill/data/formats/raw/raw_array.hpp"
#include "codistill/data/formats/tokens/raw_tokens.hpp"
#include "codistill/data/formats/tokens/table.hpp"

namespace codistill {
namespace {

bool has_ending(const std::string& name, const std::string& ending) {
  return lower_case(name).ends_with(ending) || lower_case(name).ends_with(ending + ".gz");
}

/// One kind, since tokens often lie beside the text that they were made from.
DataFiles token_files_in(const Location& folder) {
  const auto rank_of = [](const DataFile& file) {
    const std::string& name = file.name;
    const FileKind kind = kind_by_name(name);
    if (kind == FileKind::hdf5 || kind == FileKind::npy) return kind == FileKind::hdf5 ? 0 : 1;
    return has_ending(name, ".bin") ? 2 : has_ending(name, ".txt") ? 3 : 4;
  };
  DataFiles files;
  for (const Depth depth : {Depth::one_level, Depth::recursive}) {
    files = visible_files_in(folder, depth);
    const int best = files.empty() ? 4 : rank_of(std::ranges::min(files, {}, rank_of));
    if (best == 4) continue;
    std::erase_if(files, [&](const DataFile& file) { return rank_of(file) != best; });
    return files;
  }
  throw bad_input(
      "{} has no HDF5, .npy, .bin or .txt file. Name other text files with a pattern, such as '{}'.",
      folder.url(), (folder / "*.md").url());
}

/// Raw tokens may begin like any short mark, so only the long ones count here.
FileKind kind_of_raw_file(const std::string& path, const std::string& url) {
  const std::string start = ByteFile(path, url, ByteFile::as_it_is).text_at(0, 8);
  const bool has_mark =
      start.starts_with("\x93NUMPY") || start.starts_with("\x89HDF\r\n") || start.starts_with("PK\3\4");
  return has_mark ? kind_by_content(path, url) : FileKind::text;
}

/// Such an array says which tokens count, or where documents end. Training without it would be another one.
bool describes_tokens(const std::string& path) {
  std::string name = lower_case(file_name(path));
  std::ranges::replace_if(
      name, [](char letter) { return letter < 'a' || letter > 'z'; }, ' ');
  const std::set<std::string> words{"boundaries", "label",   "labels",   "lengths",   "mask",
                                    "masks",      "offsets", "position", "positions", "seqlens",
                                    "targets",    "weights", "y"};
  return std::ranges::any_of(split(name, ' '), [&](const std::string& word) { return words.contains(word); });
}

Error unused_array(const std::string& source, const std::string& array) {
  return bad_input(
      "{} holds {} beside the tokens, but codistill would not use it: every token is a target. To train so "
      "all the same, name the tokens with --features.",
      source, excerpt(array));
}

class TokenOpener {
 public:
  TokenOpener(const TableSource& source, Scratch& scratch) : source_(source), scratch_(scratch) {}

  std::unique_ptr<Table> open() {
    const Location top(source_.path);
    const auto found = status_of_data(source_.path);
    if (found && !found->is_folder) {
      add_file(top, true);
    } else if (found) {
      add_folder(top, top.url());
    } else {
      add_files(files_matching(source_.path), top.url());
    }
    auto table = table_of_tokens(std::move(arrays_), source_.tokens, top.url());
    table->has_test_split = report_.has_test_split;
    table->files = report_.files;
    table->add(report_);
    if (has_text_ && source_.tokens.vocabulary > 256) {
      table->warnings.emplace_back(
          fmt::format("{} is text, so each byte is a token, but the model has a vocabulary of {}. If it has "
                      "a tokenizer, save the text's tokens as a .npy file first.",
                      top.url(), format_count(source_.tokens.vocabulary)),
          Objection::bytes);
    }
    return table;
  }

 private:
  void add_folder(const Location& folder, const std::string& source_name) {
    const DataFiles files = token_files_in(folder);
    std::set<std::string> taken;
    for (const DataFile& file : files) taken.insert(file.name.substr(0, file.name.find('/')));
    std::vector<std::string> others;
    for (const FileInfo& entry : folder.list()) {
      if (!taken.contains(entry.name) && !entry.name.starts_with('.'))
        others.push_back(entry.name + (entry.is_folder ? "/" : ""));
    }
    std::ranges::sort(others);
    add_files(files, source_name, others);
  }

  void add_files(DataFiles files, const std::string& source_name,
                 const std::vector<std::string>& left_out = {}) {
    const auto is_named = [&](const DataFile& file) {
      return file.name.substr(0, file.name.rfind('.')) == source_.features;
    };
    if (std::ranges::any_of(files, is_named)) std::erase_if(files, std::not_fn(is_named));
    for (const DataFile& file : files) {
      const bool is_array = kind_by_name(file.name) == FileKind::npy || has_ending(file.name, ".bin");
      if (files.size() > 1 && is_array && describes_tokens(file.name))
        throw unused_array(source_name, file.name);
    }
    KeptSplit kept = keep_split(files, source_.split);
    const auto is_the_tokens = [](const DataFile& file) {
      return file.name == "tokens.npy" || file.name == "input_ids.npy";
    };
    if (const auto tokens = std::ranges::find_if(files, is_the_tokens); tokens != files.end()) {
      const std::string stem = tokens->name.substr(0, tokens->name.find('.'));
      for (const DataFile& file : files) {
        if (file.name.find(stem) == std::string::npos) throw unused_array(source_name, file.name);
      }
    }
    kept.left_out.insert(kept.left_out.end(), left_out.begin(), left_out.end());
    for (const DataFile& file : files) add_file(file.location, false);
    kept.report(report_, files, source_name);
  }

  void add_file(const Location& file, bool may_be_archive) {
    if (const auto own = file.local_path()) report_.files.push_back(*own);
    const std::string path = scratch_.local_path(file), url = file.url();
    const bool is_named_bin = has_ending(file.name(), ".bin");
    const FileKind kind = is_named_bin || !source_.token_dtype.empty() ? kind_of_raw_file(path, url)
                                                                       : kind_by_content(path, url);
    if (kind == FileKind::zip) {
      if (!may_be_archive) throw bad_input("{} is an archive among other files. Unpack it first.", url);
      return add_folder(file.as_archive(), url);
    }
    auto array = kind == FileKind::hdf5  ? open_dataset(path, url)
                 : kind == FileKind::npy ? open_npy(path, url)
                                         : open_plain(path, url, is_named_bin);
    heartbeat();
    if (!array) return;
    array->close();
    arrays_.push_back(std::move(array));
  }

  std::unique_ptr<Array> open_dataset(const std::string& path, const std::string& url) {
    const auto file = hdf5::File::open(path, ExitCode::bad_input, url);
    const bool is_named =
        !source_.features.empty() && (source_.features_are_given || !source_.names_are_hints);
    for (const std::string& name : {source_.features, std::string("tokens"), std::string("x")}) {
      if (!name.empty() && file.has(name)) {
        report_others(file, name);
        return std::make_unique<Hdf5Array>(file, path, name);
      }
      if (is_named) break;
    }
    throw bad_input("{} has no dataset {}. It holds {}. Name the tokens with --features.", url,
                    is_named ? excerpt(source_.features) : "tokens or x", format_list(file.dataset_names()));
  }

  void report_others(const hdf5::File& file, const std::string& tokens) {
    std::vector<std::string> others = file.dataset_names();
    std::erase(others, tokens.substr(tokens.starts_with('/') ? 1 : 0));
    const auto unused = std::ranges::find_if(others, describes_tokens);
    if (unused != others.end() && tokens != source_.features) throw unused_array(file.source(), *unused);
    if (!others.empty() && arrays_.empty())
      report_.notes.push_back(fmt::format("{}: not reading {}.", file.source(), format_list(others, 6)));
  }

  /// Null for an empty file.
  std::unique_ptr<Array> open_plain(const std::string& path, const std::string& url, bool is_named_bin) {
    // The first token of a plain .bin file may look like gzip's mark.
    const bool is_gzipped =
        (!is_named_bin || lower_case(url).ends_with(".gz")) && ByteFile(path, url).is_gzipped();
    auto file = std::make_unique<ByteFile>(is_gzipped ? scratch_.gunzipped(path, url) : path, url,
                                           ByteFile::as_it_is);
    const RawTokens raw = RawTokens::in(*file, url, is_named_bin, source_);
    if (const std::string mark = file->text_at(0, 2);
        raw.is_text && (mark == "\xFF\xFE" || mark == "\xFE\xFF"))
      report_.warnings.emplace_back(url + " is UTF-16, and each of its bytes is a token. Save it as UTF-8.",
                                    Objection::bytes);
    has_text_ = has_text_ || raw.is_text;
    if (raw.count == 0) return nullptr;
    return raw_array(std::move(file), {.kind = raw.token_bytes == 8 ? 'i' : 'u',
                                       .bytes = raw.token_bytes,
                                       .offset = raw.offset,
                                       .shape = {raw.count}});
  }

  const TableSource& source_;
  Scratch& scratch_;
  std::vector<std::unique_ptr<Array>> arrays_;
  TableInfo report_;  ///< What the user should know about the files.
  bool has_text_ = false;
};

}  // namespace

std::unique_ptr<Table> open_tokens(const TableSource& source, Scratch& scratch) {
  return TokenOpener(source, scratch).open();
}

}  // namespace codistill
