package repartition

import "encoding/binary"

// AppendKey appends the Kafka key of a frame to dst. sentCount is the number of Record and Partial entries that the
// sender had sent to the partition before the frame.
func AppendKey(dst []byte, sentCount int64) []byte {
	return binary.AppendUvarint(dst, uint64(sentCount))
}

// AppendUniqueKey is AppendKey for a compacted topic. commitCount is the number of epochs that sender has sealed, and
// frameIndex must differ between the frames of one epoch.
func AppendUniqueKey(dst []byte, sentCount int64, sender Sender, commitCount, frameIndex int64) []byte {
	dst = AppendKey(dst, sentCount)
	dst = binary.AppendUvarint(dst, uint64(commitCount))
	dst = binary.AppendUvarint(dst, uint64(frameIndex))
	dst = binary.AppendUvarint(dst, uint64(sender.Partition))
	return append(dst, sender.Stage...)
}

// IsUniqueKey reports whether key has the format of AppendUniqueKey. Other keys can be shared by several frames.
func IsUniqueKey(key []byte) bool {
	_, size := binary.Uvarint(key)
	return 0 < size && size < len(key)
}
