//go:build race

package idemhttp_test

func init() { raceDetector = true }
