#include "codistill/teams/peer_models.hpp"

#include "codistill/core/profile.hpp"

namespace codistill {

PeerModels::PeerModels(std::span<const Model> models, int own, bool is_student, BatchLimit limit) {
  if (!is_student) return;
  networks_ = Network::sharing_memory(models, limit);
  for (int team = 0; team < std::ssize(models); ++team) {
    if (team != own) peers_.push_back({team, Weights(models[team])});
  }
  outputs_ = {"peers' outputs",
              std::ssize(peers_) * aligned_size(models[own].graph().chunk_size(limit.rows))};
}

void PeerModels::start_batch(Index /*step*/, const Batch& batch) {
  if (std::ranges::none_of(peers_, &Peer::has_arrived)) return;
  const ProfileRegion region(kPeerModels, ProfileRegion::whole);
  for (const Peer& peer : peers_) {
    if (peer.has_arrived) networks_[peer.team].start(peer.weights, batch);
  }
}

TeacherOutputs PeerModels::teacher_outputs(Index /*step*/, Range rows, ConstFloats own_outputs) {
  if (std::ranges::none_of(peers_, &Peer::has_arrived)) return {};
  const ProfileRegion region(kPeerModels, ProfileRegion::whole);
  const Index stride = aligned_size(own_outputs.size());
  int count = 0;
  for (const Peer& peer : peers_) {
    if (peer.has_arrived)
      networks_[peer.team].write_outputs(rows, outputs_.subspan({count++ * stride, own_outputs.size()}));
  }
  return {count, outputs_.data(), stride};
}

std::vector<DeviceBuffer<std::uint8_t>> PeerModels::bytes_of(std::span<const TypedBuffer> buffers) {
  std::vector<DeviceBuffer<std::uint8_t>> all;
  for (const TypedBuffer& buffer : buffers) {
    if (!buffer.empty()) all.push_back(buffer.buffer());
  }
  return all;
}

void PeerModels::spread(Peer& peer, const Group& team, StepTransfers& transfers) {
  for (const auto& buffer : bytes_of(peer.weights.others())) transfers.add(team.start_broadcast(buffer, 0));
  for (const auto& buffer : bytes_of(peer.weights.frozen())) {
    if (!peer.has_arrived) transfers.add(team.start_broadcast(buffer, 0));
  }
  peer.has_arrived = true;
}

}  // namespace codistill
