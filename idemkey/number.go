package idemkey

import (
	"bytes"
	"slices"
	"strconv"
)

// appendNumber appends the one spelling of a valid JSON number's value: "0", or else an
// integer with no leading or trailing zeros, "e" and an exponent. -1.50 becomes "-15e-1".
func appendNumber(dst, number []byte) []byte {
	// A number may be as long as the document, so it is copied once and worked on in place.
	const longestSuffix = len("e-9223372036854775808;")
	dst = slices.Grow(dst, len(number)+longestSuffix)

	mantissa, negative := bytes.CutPrefix(number, []byte("-"))
	var exponent []byte
	if i := bytes.IndexAny(mantissa, "eE"); i >= 0 {
		mantissa, exponent = mantissa[:i], mantissa[i+1:]
	}
	if len(bytes.Trim(mantissa, "0.")) == 0 {
		return append(dst, '0')
	}
	if negative {
		dst = append(dst, '-')
	}
	whole, fraction, _ := bytes.Cut(mantissa, []byte("."))
	start := len(dst)
	dst = append(dst, whole...)
	dst = append(dst, fraction...)
	dst = dropLeadingZeros(dst, start)
	significant := bytes.TrimRight(dst, "0")
	shift := len(dst) - len(significant) - len(fraction)
	return appendSum(append(significant, 'e'), exponent, int64(shift))
}

// appendSum appends exponent+shift in decimal. The exponent may be as long as the document,
// and math/big takes more than linear time to parse and print it, so this adds digit by digit.
func appendSum(dst, exponent []byte, shift int64) []byte {
	sign := int64(1)
	if bytes.HasPrefix(exponent, []byte("-")) {
		sign = -1
	}
	digits := bytes.TrimLeft(exponent, "+-0")
	if len(digits) <= 18 {
		var n int64
		for _, d := range digits {
			n = n*10 + int64(d-'0')
		}
		return strconv.AppendInt(dst, sign*n+shift, 10)
	}

	// The shift is at most the document's length, far below 1e18, so the sum keeps the
	// exponent's sign and gains at most one digit.
	if sign < 0 {
		dst = append(dst, '-')
	}
	start := len(dst)
	dst = append(dst, '0')
	dst = append(dst, digits...)
	for i, carry := len(dst)-1, sign*shift; carry != 0; i-- {
		carry += int64(dst[i] - '0')
		digit := (carry%10 + 10) % 10
		dst[i] = '0' + byte(digit)
		carry = (carry - digit) / 10
	}
	return dropLeadingZeros(dst, start)
}

// dropLeadingZeros removes the zeros with which b[start:] begins.
func dropLeadingZeros(b []byte, start int) []byte {
	return append(b[:start], bytes.TrimLeft(b[start:], "0")...)
}
