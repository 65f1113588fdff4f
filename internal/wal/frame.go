// Package wal is a write-ahead log in a ring of blocks that lies inside a larger
// file. It holds bytes, and does not know what they mean.
//
// A position counts blocks since the first frame ever written, so it never
// repeats, and a frame carries its own. The invariants:
//
//   - A frame starts on a fresh block, so no write touches an acknowledged one.
//   - A frame is written only once the one before it is durable.
//   - After its sync a frame gets a seal: an empty frame in the next block, which
//     the next real frame overwrites. The seal is never synced for its own sake.
//
// So any frame or seal proves that all before it were once durable. A bad frame
// with such a successor is damage. One without was torn by a power cut, or at
// least cannot be told from that.
package wal

import (
	"encoding/binary"
	"hash/crc32"
)

// BlockSize is the unit in which the log is written.
const BlockSize = 4096

// A frame is a header, a payload and zeros to the end of its last block. It may
// run on from the ring's last block to its first.
//
//	 0  "iWAL"
//	 4  u64  salt of the ring, so that no caller's bytes can pass for a frame
//	12  u64  position, so that no earlier lap can
//	20  u32  length of the payload; zero in a seal
//	24  u32  CRC-32C of the payload
//	28  u32  CRC-32C of the above
const (
	magic      = "iWAL"
	headerSize = 32
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

type header struct {
	position uint64
	length   uint32
	checksum uint32
}

func (h header) isSeal() bool { return h.length == 0 }

// next returns the position of the frame after h's.
func (h header) next() uint64 { return h.position + BlocksFor(int64(h.length)) }

// BlocksFor returns how many blocks a frame with a payload of that size takes.
func BlocksFor(size int64) uint64 { return uint64(headerSize+size+BlockSize-1) / BlockSize }

func (h header) put(block []byte, salt uint64) {
	copy(block, magic)
	binary.BigEndian.PutUint64(block[4:], salt)
	binary.BigEndian.PutUint64(block[12:], h.position)
	binary.BigEndian.PutUint32(block[20:], h.length)
	binary.BigEndian.PutUint32(block[24:], h.checksum)
	binary.BigEndian.PutUint32(block[28:], checksum(block[:28]))
}

// A Ring says where a log's blocks are.
type Ring struct {
	Offset int64 // in the file
	Blocks uint64
	Salt   uint64
}

func (r Ring) offsetOf(position uint64) int64 {
	return r.Offset + int64(position%r.Blocks)*BlockSize
}

// parseHeader reports false unless block starts a frame of this ring.
func (r Ring) parseHeader(block []byte) (header, bool) {
	if string(block[:4]) != magic || binary.BigEndian.Uint64(block[4:]) != r.Salt {
		return header{}, false
	}
	h := header{binary.BigEndian.Uint64(block[12:]), binary.BigEndian.Uint32(block[20:]), binary.BigEndian.Uint32(block[24:])}
	return h, binary.BigEndian.Uint32(block[28:]) == checksum(block[:28]) && BlocksFor(int64(h.length)) < r.Blocks
}

// Format makes blocks, which are zero, the content of a ring whose first frame
// will be at start.
func Format(blocks []byte, salt, start uint64) {
	ring := Ring{Blocks: uint64(len(blocks) / BlockSize)}
	header{position: start}.put(blocks[ring.offsetOf(start):], salt)
}

// transfer reads or writes whole blocks from position on, round the ring's end.
func (r Ring) transfer(move func([]byte, int64) (int, error), blocks []byte, position uint64) error {
	for len(blocks) > 0 {
		n := min(uint64(len(blocks))/BlockSize, r.Blocks-position%r.Blocks)
		if _, err := move(blocks[:n*BlockSize], r.offsetOf(position)); err != nil {
			return err
		}
		blocks, position = blocks[n*BlockSize:], position+n
	}
	return nil
}
