package idempg

import "encoding/binary"

// This file puts parameters in PostgreSQL's binary format. pgx would look up a plan
// for each element of an array, which costs more than all else that a batch does here.

// An array is a parameter whose elements may be nil.
type array struct {
	oid      uint32 // of an element
	elements []any
}

// encodeParams takes the arguments of a [query].
func encodeParams(args []any) [][]byte {
	params := make([][]byte, len(args))
	for i, arg := range args {
		switch typed := arg.(type) {
		case nil:
		case []byte:
			params[i] = typed
		case array:
			params[i] = typed.encode()
		default:
			params[i] = appendValue(nil, arg)
		}
	}
	return params
}

func (a array) encode() []byte {
	const (
		dimensions, mayHaveNulls, firstIndex = 1, 1, 1
		headerSize, lengthSize               = 20, 4
		nullLength                           = 1<<32 - 1
	)
	size := headerSize
	for _, element := range a.elements {
		size += lengthSize + valueSize(element)
	}
	data := make([]byte, 0, size)
	for _, word := range [...]uint32{dimensions, mayHaveNulls, a.oid, uint32(len(a.elements)), firstIndex} {
		data = binary.BigEndian.AppendUint32(data, word)
	}
	for _, element := range a.elements {
		if element == nil {
			data = binary.BigEndian.AppendUint32(data, nullLength)
			continue
		}
		data = binary.BigEndian.AppendUint32(data, uint32(valueSize(element)))
		data = appendValue(data, element)
	}
	return data
}

func valueSize(value any) int {
	switch typed := value.(type) {
	case []byte:
		return len(typed)
	case int64:
		return 8
	case bool:
		return 1
	}
	return 0
}

func appendValue(data []byte, value any) []byte {
	switch typed := value.(type) {
	case []byte:
		return append(data, typed...)
	case bool:
		if typed {
			return append(data, 1)
		}
		return append(data, 0)
	}
	return binary.BigEndian.AppendUint64(data, uint64(value.(int64)))
}
