// Package paypb is the payments service of idemgrpc's tests and examples.
package paypb

//go:generate protoc --go_out=. --go_opt=paths=source_relative,apilevelMopaque.proto=API_OPAQUE --go-grpc_out=. --go-grpc_opt=paths=source_relative pay.proto opaque.proto
