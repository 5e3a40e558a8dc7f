package ctrlruntime

import (
	"context"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"knative.dev/pkg/logging"
)

// withLogger sends what the factory and the tracker log to the manager's logger.
func withLogger(ctx context.Context, logger logr.Logger) context.Context {
	return logging.WithLogger(ctx, zap.New(logrCore{logger.WithName("duckwatch")}).Sugar())
}

// A logrCore is zap's back end over logr, which has no warnings: they go to V(0)
// with the infos, and debug entries go to V(1).
type logrCore struct{ logger logr.Logger }

func (c logrCore) at(level zapcore.Level) logr.Logger { return c.logger.V(max(0, -int(level))) }

func (c logrCore) Enabled(level zapcore.Level) bool {
	return level >= zapcore.ErrorLevel || c.at(level).Enabled()
}

func (c logrCore) With(fields []zapcore.Field) zapcore.Core {
	return logrCore{c.logger.WithValues(pairs(fields)...)}
}

func (c logrCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) {
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c logrCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	if entry.Level >= zapcore.ErrorLevel {
		c.logger.Error(nil, entry.Message, pairs(fields)...)
	} else {
		c.at(entry.Level).Info(entry.Message, pairs(fields)...)
	}
	return nil
}

func (logrCore) Sync() error { return nil }

func pairs(fields []zapcore.Field) []any {
	encoder := zapcore.NewMapObjectEncoder()
	for _, field := range fields {
		field.AddTo(encoder)
	}
	var keysAndValues []any
	for _, key := range slices.Sorted(maps.Keys(encoder.Fields)) {
		keysAndValues = append(keysAndValues, key, encoder.Fields[key])
	}
	return keysAndValues
}
