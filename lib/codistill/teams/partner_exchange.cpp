#include "codistill/teams/partner_exchange.hpp"

#include <utility>

namespace codistill {
namespace {

using Block = UpdateCodec::Block;

/// From the first of the blocks to the last.
Range extent_of(std::span<const Block> blocks, Range Block::*field) {
  if (blocks.empty()) return {};
  return {(blocks.front().*field).first, (blocks.back().*field).end() - (blocks.front().*field).first};
}

}  // namespace

PartnerExchange::PartnerExchange(Group partners, const UpdateCodec& codec, std::vector<Index> rows,
                                 Index size)
    : partners_(std::move(partners)), codec_(codec), rows_(std::move(rows)) {
  const int teams = partners_.size();
  Blocks rest = codec.blocks();
  Index longest = 0;
  for (int team = 0; team < teams; ++team) {
    const Index end = Range{0, size}.share(team, teams).end();
    const auto after =
        std::ranges::lower_bound(rest, end, {}, [](const Block& block) { return block.range.first; });
    slices_.emplace_back(rest.begin(), after);
    rest = {after, rest.end()};
    longest = std::max(longest, extent_of(slices_.back(), &Block::range).count);
  }
  const Index doubles = teams + divide_up(longest, 2);
  for (const Block& block : codec.blocks()) gathered_bytes_ += (teams - 1) * block.bytes.count;
  if (gathered_bytes_ <= codec.bytes() + (teams - 1) * doubles * Index{sizeof(double)}) slices_.clear();
  updates_ = PinnedBuffer<std::uint8_t>(
      slices_.empty() ? teams * codec.bytes()
                      : codec.bytes() + teams * extent_of(slices_[partners_.rank()], &Block::bytes).count);
  means_ = PinnedBuffer<double>(slices_.empty() ? 0 : teams * doubles);
}

double PartnerExchange::start() {
  const int teams = partners_.size(), own = partners_.rank();
  if (slices_.empty()) {
    transfers_.push_back(partners_.start_all_gather(updates_));
    return static_cast<double>(gathered_bytes_);
  }
  Index bytes = 0;
  const Range own_slice = extent_of(slices_[own], &Block::bytes);
  for (int team = 0; team < teams; ++team) {
    const Range slice = extent_of(slices_[team], &Block::bytes);
    const std::span incoming =
        updates_.span().subspan(codec_.bytes() + team * own_slice.count, own_slice.count);
    const std::span outgoing = updates_.span().subspan(slice.first, slice.count);
    if (team == own) {
      std::ranges::copy(outgoing, incoming.begin());
      continue;
    }
    if (!incoming.empty()) transfers_.push_back(partners_.start_receive(incoming, team));
    if (!outgoing.empty()) transfers_.push_back(partners_.start_send(outgoing, team));
    bytes += slice.count + means_.size() / teams * Index{sizeof(double)};
  }
  owes_mean_ = true;
  return static_cast<double>(bytes);
}

void PartnerExchange::poll() {
  std::erase_if(transfers_, [](Request& transfer) { return transfer.test(); });
  if (transfers_.empty() && std::exchange(owes_mean_, false)) share_mean();
}

void PartnerExchange::wait() {
  while (!transfers_.empty() || owes_mean_) {
    for (Request& transfer : transfers_) transfer.wait();
    poll();
  }
}

std::vector<const std::uint8_t*> PartnerExchange::received() const {
  const Index first = slices_.empty() ? 0 : codec_.bytes(),
              each = (updates_.size() - first) / partners_.size();
  std::vector<const std::uint8_t*> updates(partners_.size());
  for (int team = 0; team < partners_.size(); ++team) updates[team] = updates_.data() + first + team * each;
  return updates;
}

void PartnerExchange::share_mean() {
  const int own = partners_.rank();
  const Blocks slice = slices_[own];
  std::ranges::transform(received(), norms_of(own),
                         [&](const std::uint8_t* update) { return codec_.squared_norm(slice, update); });
  codec_.average(slice, received(), rows_, [&](Index first, std::span<const float> mean) {
    std::ranges::copy(mean, mean_of(own) + (first - slice.front().range.first));
  });
  transfers_.push_back(partners_.start_all_gather(means_));
}

std::vector<double> PartnerExchange::squared_norms() const {
  std::vector<double> norms(partners_.size());
  for (int team = 0; const std::uint8_t* update : received()) {
    if (slices_.empty()) norms[team] = codec_.squared_norm(codec_.blocks(), update);
    for (int owner = 0; owner < std::ssize(slices_); ++owner) norms[team] += norms_of(owner)[team];
    ++team;
  }
  return norms;
}

void PartnerExchange::take_outer_step(const OuterOptimizer& outer) const {
  if (slices_.empty()) {
    codec_.average(codec_.blocks(), received(), rows_,
                   [&](Index first, std::span<const float> mean) { outer.update(first, mean); });
  }
  for (int owner = 0; owner < std::ssize(slices_); ++owner) {
    for (const auto& [range, bytes] : slices_[owner])
      outer.update(range.first, std::span(mean_of(owner) + (range.first - slices_[owner].front().range.first),
                                          range.count));
  }
}

}  // namespace codistill
