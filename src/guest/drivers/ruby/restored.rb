# frozen_string_literal: true

module Sandpit
  # After a restore, points each descriptor of a replaced file at the new file, or makes it raise.
  # docs/wire.md describes the list. The guest agent kills the interpreter if a stale one remains.
  module Restored
    LIST = File.join(__dir__, '../restored.ruby')

    class << self
      def replace(number, path, flags)
        File.open(path, flags) do |other|
          other.seek(0, IO::SEEK_END) if flags != File::RDONLY
          IO.for_fd(number, autoclose: false).reopen(other)
        end
        true
      rescue SystemCallError
        false
      end

      # Closes the descriptor's IO objects, whose buffers would still serve the old file's bytes.
      def close_objects(number)
        ObjectSpace.each_object(IO).to_a.each do |stream|
          stream.close if stream.fileno == number && stream.autoclose?
        rescue IOError, SystemCallError
          next
        end
      end

      def update_handles
        File.binread(LIST).split("\0").each do |entry|
          action, number, path = entry.split(/ /, 3)
          flags = { 'append' => File::WRONLY | File::APPEND, 'end' => File::WRONLY }[action]
          next if action.end_with?('map') || (flags && replace(number.to_i, path, flags))

          replace(number.to_i, '/', File::RDONLY) # reads and writes fail on a directory
          close_objects(number.to_i)
        end
        File.truncate(LIST, 0)
      end
    end
  end
end
