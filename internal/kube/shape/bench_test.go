package shape

import (
	"bytes"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	duckv1 "knative.dev/pkg/apis/duck/v1"
)

func BenchmarkEvent(b *testing.B) {
	run := func(name string, s Shape, contentType string, frame []byte) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetBytes(int64(len(frame)))
			var body bytes.Reader
			events := decoderFor(s).Events(&body, contentType)
			for b.Loop() {
				body.Reset(frame)
				must(must(events.Next()).Raw.As(s))
			}
		})
	}
	frame := []byte(`{"type":"ADDED","object":` + specimen + "}\n")
	run("protobuf", Metadata, mediaProtobuf, asProtobuf.event(watch.Added, partial("w", "1")))
	run("metadata", Metadata, mediaJSON, frame)
	run("field", must(Field(`.status.conditions[?(@.type=="Ready")].status`)), mediaJSON, frame)
	run("small", structOf[sized](), mediaJSON, frame)
	run("KResource", structOf[duckv1.KResource](), mediaJSON, frame)
	run("unstructured", structOf[unstructured.Unstructured](), mediaJSON, frame)
}

func BenchmarkNewLabels(b *testing.B) {
	b.ReportAllocs()
	set := map[string]string{"app": "web", "tier": "backend"}
	for b.Loop() {
		NewLabels(set)
	}
}
