package values

import (
	"encoding/binary"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

type tokenKind uint8

const (
	otherToken tokenKind = iota // a boolean or a float, which the decoder never narrows
	nilToken
	integerToken
	bytesToken // a string too
	extensionToken
	arrayToken
	mapToken
)

// A token is a whole scalar, or the head of an array or a map.
type token struct {
	kind      tokenKind
	negative  bool
	magnitude uint64
	length    int // bytes, elements or entries
}

// children returns the number of values that follow as parts of t.
func (t token) children() int {
	switch t.kind {
	case mapToken:
		return 2 * t.length
	case arrayToken:
		return t.length
	}
	return 0
}

func (r *msgpackReader) next() (token, *fault) {
	data, pos := r.data, r.pos
	if pos >= len(data) {
		return token{}, cutShort()
	}
	head := &heads[data[pos]]
	if !head.valid {
		return token{}, r.giveUp()
	}
	end := pos + 1 + int(head.width)
	if end > len(data) {
		return token{}, cutShort()
	}
	number := head.readNumber(data[pos+1:])
	r.pos = end

	t := token{kind: head.kind}
	switch t.kind {
	case integerToken:
		t.magnitude = number
		if head.signedBits > 0 && number>>(head.signedBits-1) == 1 {
			t.negative, t.magnitude = true, 1<<head.signedBits-number
		}
	case bytesToken, extensionToken:
		if t.kind == extensionToken {
			number++ // its type
		}
		if number > uint64(len(data)-end) {
			return token{}, cutShort()
		}
		t.length = int(number)
		r.pos += t.length
	case arrayToken, mapToken:
		// The decoder would allocate whatever the count says.
		if number > uint64(len(data)-end) {
			return token{}, cutShort()
		}
		t.length = int(number)
	}
	return t, nil
}

// shortString reads a string of under 32 bytes, if that comes next. Most tokens
// are such strings, and this is quicker than next.
func (r *msgpackReader) shortString() (text []byte, ok bool) {
	data, pos := r.data, r.pos
	if pos >= len(data) || data[pos]&^msgpcode.FixedStrMask != msgpcode.FixedStrLow {
		return nil, false
	}
	end := pos + 1 + int(data[pos]&msgpcode.FixedStrMask)
	if end > len(data) {
		return nil, false
	}
	r.pos = end
	return data[pos+1 : end], true
}

func cutShort() *fault { return faultf("is cut short, or is not msgpack") }

// A head says what a first byte means. Each is followed by a big-endian number,
// or holds one: a value, a length or a count.
type head struct {
	valid      bool
	kind       tokenKind
	width      uint8 // bytes in the number that follows
	number     uint8 // the number, if none follows
	signedBits uint8 // of an integer in two's complement
}

// readNumber is given the bytes that follow the first.
func (h *head) readNumber(rest []byte) uint64 {
	switch h.width {
	case 0:
		return uint64(h.number)
	case 1:
		return uint64(rest[0])
	case 2:
		return uint64(binary.BigEndian.Uint16(rest))
	case 4:
		return uint64(binary.BigEndian.Uint32(rest))
	}
	return binary.BigEndian.Uint64(rest)
}

var heads = func() (heads [256]head) {
	inline := func(kind tokenKind, low, high byte) {
		for code := int(low); code <= int(high); code++ {
			heads[code] = head{valid: true, kind: kind, number: byte(code) - low}
		}
	}
	// Each code after the first has a number twice as wide.
	widening := func(kind tokenKind, width uint8, codes ...byte) {
		for i, code := range codes {
			heads[code] = head{valid: true, kind: kind, width: width << i}
		}
	}
	inline(nilToken, msgpcode.Nil, msgpcode.Nil)
	inline(otherToken, msgpcode.False, msgpcode.True)
	inline(integerToken, 0, msgpcode.PosFixedNumHigh)
	inline(bytesToken, msgpcode.FixedStrLow, msgpcode.FixedStrHigh)
	inline(arrayToken, msgpcode.FixedArrayLow, msgpcode.FixedArrayHigh)
	inline(mapToken, msgpcode.FixedMapLow, msgpcode.FixedMapHigh)
	widening(otherToken, 4, msgpcode.Float, msgpcode.Double)
	widening(integerToken, 1, msgpcode.Uint8, msgpcode.Uint16, msgpcode.Uint32, msgpcode.Uint64)
	widening(bytesToken, 1, msgpcode.Str8, msgpcode.Str16, msgpcode.Str32)
	widening(bytesToken, 1, msgpcode.Bin8, msgpcode.Bin16, msgpcode.Bin32)
	widening(extensionToken, 1, msgpcode.Ext8, msgpcode.Ext16, msgpcode.Ext32)
	widening(arrayToken, 2, msgpcode.Array16, msgpcode.Array32)
	widening(mapToken, 2, msgpcode.Map16, msgpcode.Map32)
	for i, code := range []byte{msgpcode.Int8, msgpcode.Int16, msgpcode.Int32, msgpcode.Int64} {
		heads[code] = head{valid: true, kind: integerToken, width: 1 << i, signedBits: 8 << i}
	}
	for i, code := range []byte{msgpcode.FixExt1, msgpcode.FixExt2, msgpcode.FixExt4, msgpcode.FixExt8, msgpcode.FixExt16} {
		heads[code] = head{valid: true, kind: extensionToken, number: 1 << i}
	}
	for code := int(msgpcode.NegFixedNumLow); code < len(heads); code++ {
		heads[code] = head{valid: true, kind: integerToken, number: byte(code), signedBits: 8}
	}
	return heads
}()
