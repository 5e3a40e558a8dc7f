package memory

import (
	"context"
	"errors"

	"github.com/duckwatch/duckwatch/internal/engine/source"
)

// Write is a write of the cluster's own identity.
func (s *Source) Write(ctx context.Context, r source.Request) ([]byte, error) {
	return connection{source: s}.Write(ctx, r)
}

func (c connection) Write(context.Context, source.Request) ([]byte, error) {
	return nil, errors.ErrUnsupported
}
