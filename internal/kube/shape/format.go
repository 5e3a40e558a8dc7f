package shape

// A Format is what a request asks the server to send of each object.
type Format int

// The server may answer a request for any format in JSON.
const (
	// JSON is the whole object, which serves every shape.
	JSON Format = iota
	// Protobuf is the whole object, for a Native shape.
	Protobuf
	// OnlyMetadata serves the shapes for which Shape.OnlyMetadata holds.
	OnlyMetadata
)

const (
	mediaJSON     = "application/json"
	mediaProtobuf = "application/vnd.kubernetes.protobuf"

	partialKind     = "PartialObjectMetadata"
	partialListKind = "PartialObjectMetadataList"

	asPartial     = ";as=" + partialKind + ";g=meta.k8s.io;v=v1,"
	asPartialList = ";as=" + partialListKind + ";g=meta.k8s.io;v=v1,"
)

// Accept returns the Accept header of a request for the format. A watch, with
// or without initial events, is no list: each of its frames holds one object.
func (f Format) Accept(list bool) string {
	switch {
	case f == JSON:
		return mediaJSON
	case f == Protobuf:
		return mediaProtobuf + "," + mediaJSON
	case list:
		return mediaProtobuf + asPartialList + mediaJSON + asPartialList + mediaJSON
	}
	return mediaProtobuf + asPartial + mediaJSON + asPartial + mediaJSON
}
