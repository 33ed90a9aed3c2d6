#include <set>

#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/data_files.hpp"
#include "codistill/data/formats/hdf5/array.hpp"
#include "codistill/data/formats/raw/raw_array.hpp"
#include "codistill/data/formats/tokens/packed_tokens.hpp"
#include "codistill/data/formats/tokens/raw_tokens.hpp"
#include "codistill/data/open_table.hpp"
#include "codistill/text/bpe.hpp"
#include "codistill/text/text_format.hpp"

namespace codistill {
namespace {

bool has_ending(const std::string& name, const std::string& ending) {
  return lower_case(name).ends_with(ending) || lower_case(name).ends_with(ending + ".gz");
}

/// One kind, since tokens often lie beside the text that they were made from.
DataFiles token_files_in(const Location& folder, bool takes_jsonl) {
  constexpr int kOther = 5;
  const auto rank_of = [&](const DataFile& file) {
    const std::string& name = file.name;
    const FileKind kind = kind_by_name(name);
    if (kind == FileKind::hdf5 || kind == FileKind::npy) return kind == FileKind::hdf5 ? 0 : 1;
    // A .json file is more often a data set's description than its documents.
    if (takes_jsonl && is_named_jsonl(name) && !has_ending(name, ".json")) return 3;
    return has_ending(name, ".bin") ? 2 : has_ending(name, ".txt") ? 4 : kOther;
  };
  DataFiles files;
  for (const Depth depth : {Depth::one_level, Depth::recursive}) {
    files = visible_files_in(folder, depth);
    const int best = files.empty() ? kOther : rank_of(std::ranges::min(files, {}, rank_of));
    if (best == kOther) continue;
    std::erase_if(files, [&](const DataFile& file) { return rank_of(file) != best; });
    return files;
  }
  throw bad_input(
      "{} has no HDF5, .npy, .bin, .jsonl or .txt file. Name other text files with a pattern, such as '{}'.",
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
      "{} holds {} beside the tokens, but codistill would not use it: only labels or loss_mask choose the "
      "targets. To train without it, name the tokens with --features.",
      source, excerpt(array));
}

constexpr std::array kTargetNames{"labels", "loss_mask"};

/// The names that an array of targets may have beside one of tokens, in the order of kTargetNames:
/// train_labels.npy for train_tokens.npy, and so on.
std::vector<std::string> target_names_for(const std::string& tokens) {
  const std::string folder = tokens.substr(0, tokens.rfind('/') + 1), name = tokens.substr(folder.size());
  std::vector<std::string> names;
  for (const std::string_view word : {"tokens", "input_ids"}) {
    if (!names.empty() || name.find(word) == std::string::npos) continue;
    for (const char* other : kTargetNames) names.push_back(folder + replaced(name, word, other));
  }
  return names;
}

class TokenOpener {
 public:
  TokenOpener(const TableSource& source, Scratch& scratch) : source_(source), scratch_(scratch) {}

  TokenFiles open() {
    const Location top(source_.path);
    const auto found = status_of_data(source_.path);
    if (found && !found->is_folder) {
      add_file(top, true);
    } else if (found) {
      add_folder(top, top.url());
    } else {
      add_files(files_matching(source_.path), top.url());
    }
    report_.features_source = top.url();
    const auto has_documents = [](const TokenArrays& part) { return part.offsets != nullptr; };
    if (std::ranges::any_of(parts_, has_documents) && !std::ranges::all_of(parts_, has_documents))
      throw bad_input("{} has both documents and running text. Name files of one kind.", top.url());
    if (has_bytes_as_tokens_ && source_.tokens.vocabulary > 256) {
      report_.warnings.emplace_back(
          fmt::format("{} is text, and without a tokenizer.json each byte is a token, but the model has a "
                      "vocabulary of {}. Name its tokenizer with --tokenizer.",
                      top.url(), format_count(source_.tokens.vocabulary)),
          Objection::bytes);
    }
    return {std::move(parts_), report_};
  }

 private:
  using Names = std::vector<std::string>;

  bool reads_targets_of(const std::string& file) const {
    return source_.tokens.text && kind_by_name(file) == FileKind::npy;
  }

  /// Gives the tokens the array that chooses their targets, if `open` finds one of these names.
  template <class Open>
  static void add_targets(TokenArrays& part, const Names& names, const Open& open) {
    for (const std::string& name : names) {
      std::unique_ptr<Array> found = open(name);
      if (!found) continue;
      if (part.targets)
        throw bad_input("{} and {} both choose the targets. Keep one.", part.targets->source_name,
                        found->source_name);
      part.targets = std::move(found);
      part.has_labels = name == names.front();
    }
  }

  void add_folder(const Location& folder, const std::string& source_name) {
    const DataFiles files = token_files_in(folder, source_.tokens.text != nullptr);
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
    std::set<std::string> of_targets;
    for (const DataFile& file : files) {
      for (const std::string& name : reads_targets_of(file.name) ? target_names_for(file.name) : Names())
        of_targets.insert(name);
    }
    std::erase_if(files, [&](const DataFile& file) { return of_targets.contains(file.name); });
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
    std::ranges::copy_if(left_out, std::back_inserter(kept.left_out),
                         [&](const std::string& name) { return !of_targets.contains(name); });
    for (const DataFile& file : files) add_file(file.location, false);
    kept.report(report_, files, source_name);
  }

  void add_file(const Location& file, bool may_be_archive) {
    if (const auto own = file.local_path()) report_.files.push_back(*own);
    const std::string path = scratch_.local_path(file), url = file.url();
    const bool is_named_bin = has_ending(file.name(), ".bin");
    const bool is_jsonl = source_.tokens.text && is_named_jsonl(file.name());
    const FileKind kind = is_jsonl                                       ? FileKind::text
                          : is_named_bin || !source_.token_dtype.empty() ? kind_of_raw_file(path, url)
                                                                         : kind_by_content(path, url);
    if (kind == FileKind::zip) {
      if (!may_be_archive) throw bad_input("{} is an archive among other files. Unpack it first.", url);
      return add_folder(file.as_archive(), url);
    }
    std::optional<TokenArrays> part = is_jsonl                 ? tokenize(path, url, true)
                                      : kind == FileKind::hdf5 ? open_datasets(path, url)
                                      : kind == FileKind::npy  ? open_npy_files(file, path)
                                                               : open_plain(path, url, is_named_bin);
    heartbeat();
    if (!part) return;
    part->check_shapes();
    if (!source_.with_labels && !part->offsets) part->targets.reset();
    part->close();
    parts_.push_back(std::move(*part));
  }

  std::optional<TokenArrays> tokenize(const std::string& path, const std::string& url, bool is_jsonl) {
    has_bytes_as_tokens_ = has_bytes_as_tokens_ || !source_.tokens.text->has_tokenizer();
    return tokenize_file(path, url, is_jsonl, source_, scratch_);
  }

  std::optional<TokenArrays> open_npy_files(const Location& file, const std::string& path) {
    TokenArrays part{open_npy(path, file.url())};
    add_targets(part, reads_targets_of(file.name()) ? target_names_for(file.name()) : Names(),
                [&](const std::string& name) {
                  const Location beside = file.parent() / name;
                  if (!beside.exists()) return std::unique_ptr<Array>();
                  if (const auto own = beside.local_path()) report_.files.push_back(*own);
                  return open_npy(scratch_.local_path(beside), beside.url());
                });
    return part;
  }

  std::optional<TokenArrays> open_datasets(const std::string& path, const std::string& url) {
    const auto file = hdf5::File::open(path, ExitCode::bad_input, url);
    if (holds_packed_tokens(file)) return open_packed_tokens(file, path, source_, report_);
    const bool is_named =
        !source_.features.empty() && (source_.features_are_given || !source_.names_are_hints);
    const auto open = [&](const std::string& name) {
      return file.has(name) ? std::make_unique<Hdf5Array>(file, path, name) : nullptr;
    };
    for (const std::string& name : Names{source_.features, "tokens", "input_ids", "x"}) {
      if (!name.empty() && file.has(name)) {
        TokenArrays part{open(name)};
        Names used = target_names_for(name);
        for (std::size_t i = used.size(); i < kTargetNames.size(); ++i)
          used.push_back(name.substr(0, name.rfind('/') + 1) + kTargetNames.at(i));
        if (!source_.tokens.text) used.clear();
        add_targets(part, used, open);
        used.push_back(name);
        report_others(file, used);
        return part;
      }
      if (is_named) break;
    }
    throw bad_input("{} has no dataset {}. It holds {}. Name the tokens with --features.", url,
                    is_named ? excerpt(source_.features) : "tokens or x", format_list(file.dataset_names()));
  }

  /// The tokens are the last that are `used`.
  void report_others(const hdf5::File& file, const Names& used) {
    Names others = file.dataset_names();
    for (const std::string& name : used) std::erase(others, name.substr(name.starts_with('/') ? 1 : 0));
    const auto unused = std::ranges::find_if(others, describes_tokens);
    if (unused != others.end() && used.back() != source_.features) throw unused_array(file.source(), *unused);
    if (!others.empty() && parts_.empty())
      report_.notes.push_back(fmt::format("{}: not reading {}.", file.source(), format_list(others, 6)));
  }

  /// Nothing for an empty file.
  std::optional<TokenArrays> open_plain(const std::string& path, const std::string& url, bool is_named_bin) {
    // The first token of a plain .bin file may look like gzip's mark.
    const bool is_gzipped =
        (!is_named_bin || lower_case(url).ends_with(".gz")) && ByteFile(path, url).is_gzipped();
    auto file = std::make_unique<ByteFile>(is_gzipped ? scratch_.gunzipped(path, url) : path, url,
                                           ByteFile::as_it_is);
    const RawTokens raw = RawTokens::in(*file, url, is_named_bin, source_);
    if (raw.is_text && source_.tokens.text &&
        (source_.tokens.text->has_tokenizer() || !source_.encoding.empty()))
      return tokenize(path, url, false);
    if (const std::string mark = file->text_at(0, 2);
        raw.is_text && (mark == "\xFF\xFE" || mark == "\xFE\xFF"))
      report_.warnings.emplace_back(url + " is UTF-16, and each of its bytes is a token. Save it as UTF-8.",
                                    Objection::bytes);
    has_bytes_as_tokens_ = has_bytes_as_tokens_ || raw.is_text;
    if (raw.count == 0) return std::nullopt;
    return TokenArrays{raw_array(std::move(file), {.kind = raw.token_bytes == 8 ? 'i' : 'u',
                                                   .bytes = raw.token_bytes,
                                                   .offset = raw.offset,
                                                   .shape = {raw.count}})};
  }

  const TableSource& source_;
  Scratch& scratch_;
  std::vector<TokenArrays> parts_;
  TableInfo report_;  ///< What the user should know about the files.
  bool has_bytes_as_tokens_ = false;
};

}  // namespace

bool is_named_jsonl(const std::string& name) {
  return has_ending(name, ".jsonl") || has_ending(name, ".ndjson") || has_ending(name, ".json");
}

TokenFiles open_token_files(const TableSource& source, Scratch& scratch) {
  return TokenOpener(source, scratch).open();
}

}  // namespace codistill
